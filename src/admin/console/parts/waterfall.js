// A chain's runs as bars on one time line, each beneath the run that made it.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { cost, outcomeBadge, toneOf, took } from "./runs.js";

const MOST_ROWS = 300;
const DEEPEST_INDENT = 8;

/** When the chain began, and how long it has lasted. @param {Run[]} runs */
export function extent(runs) {
  const start = Math.min(...runs.map((run) => Date.parse(run.started)));
  return { start, length: Math.max(1, ...runs.map((run) => endOf(run) - start)) };
}

/** @type {(runs: Run[], chosen: Run, choose: (run: Run) => void) => Child} */
export function waterfall(runs, chosen, choose) {
  const { start, length } = extent(runs);
  /** @param {{run: Run, level: number}} row */
  function line({ run, level }) {
    const began = Date.parse(run.started);
    const place = { "--from": (began - start) / length, "--length": Math.max(0, endOf(run) - began) / length };
    return h(
      "button",
      { class: "span", "data-key": run.run, "aria-pressed": String(run.run === chosen.run), click: () => choose(run) },
      h(
        "span",
        {
          class: level ? "name nested" : "name",
          "--level": Math.min(level, DEEPEST_INDENT),
          title: `${run.caller} → ${run.agent}`,
        },
        run.agent,
        run.step && h("small", {}, ` ${run.step}`),
      ),
      h("span", {}, outcomeBadge(run.outcome)),
      h("span", { class: "track" }, h("span", { class: `bar ${toneOf(run.outcome)}`, ...place })),
      h("span", { class: "number" }, took(run)),
      h("span", { class: "number" }, cost(run)),
    );
  }
  const ticks = [0, 0.5, 1].map((share) => h("span", {}, duration(share * length)));
  return [
    h(
      "div",
      { class: "waterfall" },
      h(
        "div",
        { class: "span axis", "aria-hidden": "true" },
        h("span", {}, "Agent"),
        h("span", {}, "Outcome"),
        h("span", { class: "track" }, ticks),
        h("span", { class: "number" }, "Time"),
        h("span", { class: "number" }, "Cost"),
      ),
      inTreeOrder(runs).slice(0, MOST_ROWS).map(line),
    ),
    runs.length > MOST_ROWS && h("footer", {}, `The first ${MOST_ROWS} runs are shown. “legate trace” lists all.`),
  ];
}

/** @param {Run} run */
const endOf = (run) => (run.ended ? Date.parse(run.ended) : Date.now());

/** A run whose parent the operator may not see stands as a root. @param {Run[]} runs */
function inTreeOrder(runs) {
  const known = new Set(runs.map((run) => run.run));
  const children = Map.groupBy(runs, ({ parent }) => (parent && known.has(parent) ? parent : null));
  /** @type {(parent: string | null, level: number) => {run: Run, level: number}[]} */
  const beneath = (parent, level) =>
    (children.get(parent) ?? []).flatMap((run) => [{ run, level }, ...beneath(run.run, level + 1)]);
  return beneath(null, 0);
}
