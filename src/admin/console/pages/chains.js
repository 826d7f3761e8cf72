// Finds chains by their first calls, or by any call in them.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { liveView } from "../live.js";
import { agentInput } from "../parts/agent-input.js";
import { OUTCOMES, REFUSALS, runTable } from "../parts/runs.js";
import { link, remember } from "../router.js";
import { command, empty, heading, input, pager, searchBox, select, whenTyped } from "../widgets.js";
import { chainPage } from "./chain.js";

const PAGE_SIZE = 25;
const TASK_ID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;
const NAME = /^(anonymous|[^/\s]+\/[^/\s]+)?$/i;

/** @type {Page} */
export const chains = {
  path: "chains",
  title: "Chains",
  icon: "chains",
  render: (visit) => (visit.rest ? chainPage(visit) : list(visit)),
};

/** @param {Visit} visit */
function list({ query, signal }) {
  const filters = Object.fromEntries(query);
  /** The runs of the pages before this one. @type {Run[]} */
  let passed = [];
  const view = liveView(signal, { every: 3000, load: () => find(filters, passed), render });

  /** @type {(found: Awaited<ReturnType<typeof find>>) => Child} */
  function render({ runs, hasMore, isFiltered }) {
    if (!runs.length && !passed.length) {
      return isFiltered
        ? empty(
            "search",
            "No call matches",
            "Names are matched whole, as org/name. Choose “All calls” to search hops too.",
          )
        : empty(
            "chains",
            "No calls yet",
            "Each call appears here, with all that it led to. Make one in the Playground, or run:",
            command('legate call acme/assistant "Hello"'),
          );
    }
    const [before, first] = [passed, passed.length];
    return [
      runTable(runs),
      pager(
        `${first + 1}–${first + runs.length}, the newest first`,
        first > 0 && (() => turnTo(before.slice(0, -PAGE_SIZE))),
        hasMore && (() => turnTo([...before, ...runs])),
      ),
    ];
  }

  /** @param {Run[]} before */
  function turnTo(before) {
    passed = before;
    view.refresh();
  }

  /** @param {string} name */
  const set = (name) => (/** @type {string} */ value) => {
    filters[name] = value;
    remember({ [name]: value });
    turnTo([]);
  };
  /** @type {(name: string, label: string) => Child} */
  const nameFilter = (name, label) =>
    whenTyped(agentInput({ value: filters[name], placeholder: label, "aria-label": label }), set(name));
  const complaint = h("div", { role: "alert" });
  /** @param {string} id */
  function goTo(id) {
    if (TASK_ID.test(id)) return location.assign(link(`chains/${id}`));
    const why = "That is no task id. One has 32 hexadecimal digits, in groups of 8-4-4-4-12.";
    fill(complaint, id && h("p", { class: "notice bad filters" }, why));
  }
  const outcomes = [
    ["", "Any outcome"],
    ...Object.entries(OUTCOMES).map(([value, [, text]]) => [value, text]),
    ...REFUSALS.map((reason) => [reason, reason]),
  ];
  return [
    heading("Chains", "Every call, and all that it led to.", searchBox("Go to a task id", "", goTo)),
    complaint,
    h(
      "div",
      { class: "filters" },
      nameFilter("caller", "Caller"),
      nameFilter("agent", "Agent"),
      select("Outcome", outcomes, filters.outcome, set("outcome")),
      select(
        "Calls",
        [
          ["", "First calls"],
          ["all", "All calls"],
        ],
        filters.hops,
        set("hops"),
      ),
      h(
        "label",
        { class: "inline" },
        "Before",
        whenTyped(input({ type: "datetime-local", value: filters.before }), set("before")),
      ),
    ),
    h("div", { class: "card" }, view.element),
  ];
}

/** @type {(filters: Record<string, string>, passed: Run[]) => Promise<{runs: Run[], hasMore: boolean, isFiltered: boolean}>} */
async function find({ caller = "", agent = "", outcome, hops, before }, passed) {
  const isFiltered = Boolean(caller || agent || outcome || before);
  if (!NAME.test(caller) || !NAME.test(agent)) return { runs: [], hasMore: false, isFiltered };
  // Several runs may start in one millisecond, so a page begins with the last one's millisecond and skips those seen.
  const last = passed.at(-1);
  const until = last ? Date.parse(last.started) + 1 : Date.parse(before);
  const overlap = passed.filter((run) => run.started === last?.started).length;
  const query = {
    caller: caller || undefined,
    agent: agent || undefined,
    outcome: outcome && outcome !== "open" ? outcome : undefined,
    openOnly: outcome === "open",
    firstOnly: hops !== "all",
    until: until ? new Date(until).toISOString() : undefined,
    limit: overlap + PAGE_SIZE + 1,
  };
  const runs = (await call("audit", { query })).filter((run) => !last || BigInt(run.run) < BigInt(last.run));
  return { runs: runs.slice(0, PAGE_SIZE), hasMore: runs.length > PAGE_SIZE, isFiltered };
}
