// Spend over time, as stacked bars. Floating point serves here only for heights.

import { h } from "../dom.js";
import { money, sum } from "../format.js";

const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const MONTH = new Intl.DateTimeFormat("en", { month: "short", year: "numeric", timeZone: "UTC" });
/** As many as the gateway sums apart. */
export const SERIES = 5;
const FEWEST_COLUMNS = 3;

/** @type {(range: string[], breakdown: Breakdown) => Child} */
export function chart(range, { count, top, series }) {
  // It begins with the first call, so that a new gateway's few bars are not lost in an empty month.
  const periods = range.slice(
    Math.max(
      0,
      Math.min(
        range.findIndex((period) => period in series),
        range.length - FEWEST_COLUMNS,
      ),
    ),
  );
  const names = [...top.slice(0, SERIES).map(([name]) => name), ...(count > SERIES ? ["Others"] : [])];
  const heights = (/** @type {string} */ period) => (series[period] ?? []).map((amount) => Math.max(0, Number(amount)));
  const ceiling = roundUp(Math.max(...periods.map((period) => heights(period).reduce((total, one) => total + one, 0))));

  /** @type {(period: string, index: number) => Child} */
  function column(period, index) {
    const amounts = series[period];
    if (!amounts) return h("div", { class: "column" });
    const lines = names.map((name, place) =>
      h("p", { class: `series-${place}` }, h("span", { class: "swatch" }, name), money(amounts[place])),
    );
    return h(
      "div",
      {
        class: index < periods.length / 2 ? "column early" : "column",
        tabindex: 0,
        role: "img",
        "data-key": period,
        "aria-label": `${label(period)}: ${money(sum(amounts))}`,
      },
      heights(period).map(
        (height, place) => height > 0 && h("span", { class: `series-${place}`, "--share": height / ceiling }),
      ),
      h(
        "div",
        { class: "tip" },
        h("p", {}, h("strong", {}, label(period)), h("strong", {}, money(sum(amounts)))),
        lines,
      ),
    );
  }
  return [
    h(
      "div",
      { class: "chart" },
      h(
        "div",
        { class: "scale", "aria-hidden": "true" },
        [1, 0.5, 0].map((share) => h("span", {}, money((ceiling * share).toFixed(6)))),
      ),
      h("div", { class: "plot" }, periods.map(column)),
      h(
        "div",
        { class: "dates", "--columns": periods.length, "aria-hidden": "true" },
        [0, periods.length >> 1, periods.length - 1].map((index) => h("span", {}, label(periods[index]))),
      ),
    ),
    h(
      "footer",
      { class: "legend" },
      names.map((name, place) => h("span", { class: `swatch series-${place}` }, name)),
    ),
  ];
}

/** @param {string} period A day, or a month. */
const label = (period) => (period.length > "2027-01".length ? DAY : MONTH).format(new Date(period));

/** @param {number} amount */
function roundUp(amount) {
  if (amount <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(amount));
  return power * ([1, 1.5, 2, 3, 4, 6, 8].find((step) => step * power >= amount) ?? 10);
}
