// What has been spent, by whom and on what, and what credit is left.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, money, plural } from "../format.js";
import { liveView } from "../live.js";
import { SERIES, chart } from "../parts/chart.js";
import { link, remember } from "../router.js";
import {
  ask,
  badge,
  command,
  empty,
  field,
  heading,
  input,
  offsetPager,
  panel,
  select,
  stats,
  table,
  toast,
} from "../widgets.js";

const RANGES = [
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["90", "Last 90 days"],
  ["year", "Last 12 months"],
];
const DAY_MILLIS = 86_400_000;

/** @type {Page} */
export const usage = { path: "usage", title: "Usage", icon: "usage", render };

/** @param {Visit} visit */
function render({ query, signal, me }) {
  const filters = Object.fromEntries(query);
  filters.range = RANGES.some(([range]) => range === filters.range) ? filters.range : "30";

  async function load() {
    const { range, payer, agent, by } = filters;
    const periods = periodsOf(range);
    const asked = { period: `${periods[0]}..${periods.at(-1)}`, by: range === "year" ? "month" : "day", payer, agent };
    return { periods, by, summary: await call("usage_summary", { query: asked }) };
  }

  /** @type {(loaded: Awaited<ReturnType<typeof load>>) => Child} */
  function overview({ periods, by, summary: { total, paid, earned, payers, agents } }) {
    if (!payers.count) {
      const advice = "Every call that reaches an agent is counted here. To charge for one, give the agent a price:";
      return h("div", { class: "card" }, empty("usage", "No calls in this period", advice, command('price = "0.002"')));
    }
    const grouping = select(
      "Group",
      [
        ["", "By payer"],
        ["agent", "By agent"],
      ],
      by,
      set("by"),
    );
    grouping.dataset.key = "group";
    // An organization's figures hold its income too, and that is no spend.
    const noun = me.org ? "Charges" : "Spend";
    /** @type {[string, Child][]} */
    const amounts =
      paid && earned
        ? [
            ["Paid", money(paid)],
            ["Earned", money(earned)],
          ]
        : [[noun, money(total.amount)]];
    return h(
      "div",
      { class: "stack" },
      stats([
        ...amounts,
        ["Charged calls", count(total.calls)],
        ["Payers", count(payers.count)],
        ["Agents", count(agents.count)],
      ]),
      panel(`${noun} over time`, grouping, chart(periods, by ? agents : payers)),
      h(
        "div",
        { class: "halves" },
        ranking("payer", payers, filters, !by),
        ranking("agent", agents, filters, Boolean(by)),
      ),
    );
  }

  /** @param {string} name */
  const set = (name) => (/** @type {string} */ value) => {
    remember({ [name]: (filters[name] = value) });
    view.refresh();
  };
  const view = liveView(signal, { every: 10_000, load, render: overview });
  const narrowed = ["payer", "agent"]
    .filter((name) => filters[name])
    .map((name) => `${name} ${filters[name]}`)
    .join(" and ");
  const about = narrowed
    ? [`Only ${narrowed}. `, h("a", { href: link("usage") }, "Show all")]
    : "Charges less refunds. Days are in UTC.";
  return [
    heading("Usage", about, select("Period", RANGES, filters.range, set("range"))),
    h("div", { class: "stack" }, view.element, panel("Balances", null, balances(signal, !me.org && !me.readOnly))),
  ];
}

/** The days or months of a range, the oldest first. @param {string} range */
function periodsOf(range) {
  const now = new Date();
  const back =
    range === "year"
      ? (/** @type {number} */ months) =>
          new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - months)).toISOString().slice(0, 7)
      : (/** @type {number} */ days) => new Date(now.getTime() - days * DAY_MILLIS).toISOString().slice(0, 10);
  return Array.from({ length: Number(range) || 12 }, (_, index) => back(index)).reverse();
}

/** @type {(kind: string, breakdown: Breakdown, filters: Record<string, string>, isCharted: boolean) => Child} */
function ranking(kind, { count: all, top }, filters, isCharted) {
  /** @param {[string, Sum]} row */
  function name(row) {
    const swatch = isCharted ? ` swatch series-${Math.min(top.indexOf(row), SERIES)}` : "";
    return h(
      "a",
      { class: `whole-row${swatch}`, href: link("usage", { ...filters, [kind]: row[0] }) },
      h("strong", {}, row[0]),
    );
  }
  return panel(
    `By ${kind}`,
    all > top.length && h("small", {}, `The top ${top.length} of ${plural(all, kind)}`),
    table(top, [
      { title: "Name", cell: name },
      { title: "Calls", kind: "number muted", cell: ([, { calls }]) => count(calls) },
      { title: "Amount", kind: "number", cell: ([, { amount }]) => money(amount) },
    ]),
  );
}

/** @type {(signal: AbortSignal, mayAddCredit: boolean) => Child} */
function balances(signal, mayAddCredit) {
  const page = { text: "", offset: 0, limit: 10 };
  async function load() {
    const accounts = (await call("credit_list", {})).sort((one, other) => Number(other.prepaid) - Number(one.prepaid));
    return { total: accounts.length, items: accounts.slice(page.offset, page.offset + page.limit) };
  }
  /** @param {Standing} account */
  const terms = ({ prepaid, balance }) =>
    !prepaid
      ? badge("plain", "Billed later")
      : Number(balance) > 0
        ? badge("good", "Prepaid")
        : badge("bad", "Out of credit");
  /** @type {(found: Found<Standing>) => Child} */
  const list = (found) => [
    table(found.items, [
      { title: "Organization", cell: ({ org }) => h("strong", {}, org) },
      { title: "Terms", kind: "extra", cell: terms },
      {
        title: "This month",
        kind: "number extra",
        cell: ({ spentThisMonth, monthlyBudget }) => [
          money(spentThisMonth),
          monthlyBudget && h("small", {}, ` of ${money(monthlyBudget)}`),
        ],
      },
      { title: "Balance", kind: "number", cell: ({ balance }) => money(balance) },
      {
        title: "",
        kind: "number",
        cell: ({ org }) =>
          mayAddCredit &&
          h(
            "button",
            { class: "quiet", "data-key": org, "aria-label": `Add credit to ${org}`, click: () => addCredit(org) },
            "Add credit",
          ),
      },
    ]),
    offsetPager(found, page, view.refresh),
  ];
  const none = () =>
    empty(
      "usage",
      "No accounts yet",
      "An organization gets one when legate.toml names it, or when it is first charged.",
    );
  const view = liveView(signal, { every: 10_000, load, render: (found) => (found.total ? list(found) : none()) });
  return view.element;
}

/** @param {string} org */
function addCredit(org) {
  const [amount, note] = [input({ required: true, placeholder: "25.00" }), input({})];
  ask({
    title: `Add credit to ${org}`,
    content: [field("Amount", amount, "a negative one takes credit back"), field("Note", note, "optional")],
    action: "Add credit",
    async submit() {
      await call("credit_add", { org, amount: amount.value.trim(), note: note.value || undefined });
      toast(`Added ${money(amount.value.trim())} to the credit of ${org}.`);
    },
  });
}
