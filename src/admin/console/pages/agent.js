// One agent: its card, its rules, its neighbours and its latest calls.

import { call } from "../api.js";
import { h } from "../dom.js";
import { money } from "../format.js";
import { icon } from "../icons.js";
import { liveView } from "../live.js";
import { explainer } from "../parts/explain.js";
import { drawGraph } from "../parts/graph.js";
import { healthBoard } from "../parts/health.js";
import { runTable } from "../parts/runs.js";
import { link } from "../router.js";
import { backLink, command, empty, heading, panel } from "../widgets.js";

const MOST_LISTED = 30;

/** @param {Agent} agent */
export const kindOf = (agent) => `${agent.public ? "Public" : "Private"} ${agent.isPeer ? "peer" : "agent"}`;

/** @param {Visit} visit */
export function agentPage({ rest, signal, me }) {
  const agent = rest.toLowerCase();
  const health = healthBoard(signal)([agent]).get(agent);
  const about = liveView(signal, {
    every: 30_000,
    load: () => call("agent_get", { agent }),
    render(detail) {
      if (tryIt && detail.agent.hasInbox) tryIt.remove();
      return describe(detail);
    },
  });
  const graph = liveView(signal, {
    every: 30_000,
    load: () => call("agent_graph", { around: agent }),
    render: (found) => drawGraph(found, agent),
  });
  const calls = liveView(signal, {
    every: 5000,
    load: () => call("audit", { query: { agent, limit: 10 } }),
    render: (runs) => (runs.length ? runTable(runs) : empty("chains", "No calls yet", "Each call to it appears here.")),
  });
  const tryIt =
    !me.readOnly &&
    h("a", { class: "button primary", href: link("playground", { agent }) }, icon("playground"), "Try in Playground");
  return [
    backLink(link("agents"), "Agents"),
    heading(agent, health, tryIt),
    h(
      "div",
      { class: "with-aside" },
      h(
        "div",
        { class: "stack" },
        about.element,
        panel("Neighbours", null, graph.element),
        panel("Latest calls", h("a", { href: link("chains", { agent, hops: "all" }) }, "See all"), calls.element),
      ),
      explainer({ agent }),
    ),
  ];
}

/** @param {AgentDetail} detail */
function describe({ agent, url, card, rules }) {
  const skills = Array.isArray(card?.skills) ? card.skills.map((skill) => text(skill?.name)) : [];
  /** @type {[string, Child][]} */
  const facts = [
    ["Address", h("code", {}, url)],
    ["Kind", kindOf(agent)],
    ["Price", agent.price === "0" ? "Free" : `${money(agent.price)} a call`],
    ["Version", text(card?.version)],
    ["Skills", skills.length > 0 && chips(skills, "")],
    ["Inbound", rules && chips(rules.inbound, "Nobody")],
    ["Outbound", rules && !agent.isPeer && chips(rules.outbound, "Nobody")],
    ["Requesters", rules?.requesters && chips(rules.requesters, "Nobody")],
  ];
  return panel(
    "Card",
    null,
    h(
      "div",
      { class: "padded stack" },
      card
        ? h("div", { class: "about" }, h("h3", {}, text(card.name)), h("p", { dir: "auto" }, text(card.description)))
        : agent.hasInbox
          ? h("p", {}, "It has no endpoint and no card. It fetches its work from its rooms.")
          : h("p", { class: "notice bad" }, `Its card cannot be fetched. “legate doctor ${agent.name}” says why.`),
      h(
        "dl",
        { class: "facts" },
        facts.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
      ),
      card && h("details", {}, h("summary", {}, "The card as callers get it"), command(JSON.stringify(card, null, 2))),
    ),
  );
}

/** @param {unknown} value */
const text = (value) => (typeof value === "string" ? value.slice(0, 2000) : "");

/** @type {(items: string[], otherwise: string) => Child} */
function chips(items, otherwise) {
  const more = items.length > MOST_LISTED && `and ${items.length - MOST_LISTED} more`;
  return items.length
    ? [items.slice(0, MOST_LISTED).map((item) => h("span", { class: "chip" }, item)), more]
    : otherwise;
}
