// The agents and peers: their health, and who may call whom.

import { call } from "../api.js";
import { h } from "../dom.js";
import { money } from "../format.js";
import { liveView } from "../live.js";
import { explainer } from "../parts/explain.js";
import { drawGraph } from "../parts/graph.js";
import { healthBoard } from "../parts/health.js";
import { link, remember } from "../router.js";
import { command, empty, heading, offsetPager, panel, searchBox, table } from "../widgets.js";
import { agentPage, kindOf } from "./agent.js";

const EXAMPLE = '[agents."acme/assistant"]\nurl = "http://127.0.0.1:9001"\ninbound = ["acme/*"]';

/** @type {Page} */
export const agents = {
  path: "agents",
  title: "Agents",
  icon: "agents",
  render: (visit) => (visit.rest ? agentPage(visit) : overview(visit)),
};

/** @param {Visit} visit */
function overview({ query, signal }) {
  const search = { text: query.get("search") ?? "", offset: 0, limit: 20 };
  const watch = healthBoard(signal);
  const graph = liveView(signal, {
    every: 10_000,
    load: async () => ({ text: search.text, found: await call("agent_graph", { text: search.text }) }),
    render: ({ text, found }) =>
      found.agents.length ? panel("Call graph", null, drawGraph(found)) : h("div", { class: "card" }, none(text)),
  });
  const list = liveView(signal, { every: 10_000, load: () => call("agent_list", { search }), render: listOf });

  /** @type {(found: Found<Agent>) => Child} */
  function listOf(found) {
    const health = watch(found.items.map((agent) => agent.name));
    return (
      found.total > 0 &&
      panel(
        "Agents and peers",
        null,
        table(found.items, [
          {
            title: "Name",
            cell: ({ name }) => h("a", { class: "whole-row", href: link(`agents/${name}`) }, h("strong", {}, name)),
          },
          { title: "Health", cell: ({ name }) => health.get(name) },
          { title: "Kind", kind: "extra muted", cell: kindOf },
          { title: "Price", kind: "number extra", cell: ({ price }) => (price === "0" ? "Free" : money(price)) },
        ]),
        offsetPager(found, search, list.refresh),
      )
    );
  }

  /** @param {string} text */
  function filter(text) {
    Object.assign(search, { text, offset: 0 });
    remember({ search: text });
    graph.refresh();
    list.refresh();
  }

  return [
    heading("Agents", "What runs here, and who may call whom.", searchBox("Search agents", search.text, filter)),
    h(
      "div",
      { class: query.has("caller") ? "with-aside asked" : "with-aside" },
      h("div", { class: "stack" }, graph.element, list.element),
      explainer(Object.fromEntries(query)),
    ),
  ];
}

/** @param {string} text */
function none(text) {
  return text
    ? empty("search", "No agent has that in its name", "Try a part of a name, such as its organization.")
    : empty(
        "agents",
        "No agents yet",
        "Add one to legate.toml. The gateway reloads the file when you save it.",
        command(EXAMPLE),
      );
}
