// Whether agents answer. A check reaches the agent itself, so only those on the screen are checked, and seldom.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { duration } from "../format.js";
import { poll } from "../live.js";
import { badge } from "../widgets.js";

/** @param {AbortSignal} signal */
export function healthBoard(signal) {
  /** @type {Map<string, HTMLElement>} */
  let cells = new Map();
  const refresh = poll(signal, {
    every: 30_000,
    load: async () => (cells.size ? call("agent_health", { agents: [...cells.keys()] }) : []),
    show(checks) {
      for (const { agent, hasInbox, millis, error } of checks) {
        const note = error ?? (millis === null ? "in process" : duration(millis));
        const cell = cells.get(agent);
        if (cell && hasInbox) fill(cell, badge("plain", "Inbox"), h("small", {}, "no endpoint"));
        else if (cell)
          fill(cell, error ? badge("bad", "Down") : badge("good", "Up"), h("small", { title: note }, note));
      }
    },
  });
  /** Watches these agents in place of any others, and returns an element for each. @param {string[]} names */
  return (names) => {
    cells = new Map(names.map((name) => [name, h("span", { class: "health" }, badge("plain", "Checking"))]));
    refresh();
    return cells;
  };
}
