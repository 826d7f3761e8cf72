// Runs and their outcomes, wherever they are listed.

import { h } from "../dom.js";
import { ago, duration, money } from "../format.js";
import { link } from "../router.js";
import { badge, table } from "../widgets.js";

/** Each outcome or state that is no refusal, with its tone and its name. @type {Record<string, [string, string]>} */
export const OUTCOMES = {
  open: ["busy", "Running"],
  completed: ["good", "Completed"],
  replied: ["good", "Replied"],
  "input-required": ["warn", "Needs input"],
  "auth-required": ["warn", "Needs sign-in"],
  failed: ["bad", "Failed"],
  error: ["bad", "Error"],
  rejected: ["bad", "Rejected"],
  canceled: ["plain", "Canceled"],
  "handed-off": ["plain", "Handed off"],
  answered: ["plain", "Answered"],
  asked: ["plain", "Asked"],
  released: ["plain", "Released"],
};

export const REFUSALS = [
  "OUTBOUND_DENIED",
  "INBOUND_DENIED",
  "ORG_BOUNDARY",
  "REQUESTER_DENIED",
  "TOOL_DENIED",
  "PLAN_EXCLUDES",
  "HOP_LIMIT",
  "ALREADY_IN_CHAIN",
  "CHAIN_BUDGET",
  "LINK_REQUIRED",
  "PAYMENT_REQUIRED",
  "RATE_LIMITED",
  "AGENT_NOT_FOUND",
  "AGENT_UNAVAILABLE",
  "TOO_LARGE",
  "OVERLOADED",
  "DEADLINE_EXCEEDED",
];

/** @param {string | null} outcome */
export const toneOf = (outcome) => OUTCOMES[outcome ?? "open"]?.[0] ?? "bad";

/** A refusal keeps the name that its caller was told. @param {string | null} outcome */
export const outcomeBadge = (outcome) =>
  badge(REFUSALS.includes(outcome ?? "") ? "bad code" : toneOf(outcome), OUTCOMES[outcome ?? "open"]?.[1] ?? outcome);

/** @param {string} state Such as `input-required`. */
export const stateBadge = (state) => outcomeBadge(state in OUTCOMES ? state : null);

/** @param {string} state */
export const hasEnded = (state) => ["completed", "failed", "canceled", "rejected"].includes(state);

/** @param {Run} run */
export const cost = (run) => (run.charged ? money(run.price) : "–");

/** @param {Run} run */
export const took = ({ started, ended, task }) =>
  ended && task ? duration(Date.parse(ended) - Date.parse(started)) : "–";

/** Where to learn why rules 1 to 4 refused a run. @param {Run} run */
export function whyLink({ rule, caller, agent, requester }) {
  const query = { caller, agent, requester: requester === caller ? "" : requester };
  return rule && rule < 5 ? link("agents", query) : null;
}

/** @param {Run[]} runs */
export function runTable(runs) {
  /** @param {Run} run */
  function route(run) {
    const href = run.task ? link(`chains/${run.task}`) : whyLink(run);
    const names = [
      h("span", { class: "from" }, run.caller, " → "),
      h("strong", {}, run.agent),
      run.step && h("small", {}, ` ${run.step}`),
    ];
    return href
      ? h("a", { class: "whole-row route", href, "data-key": run.run }, names)
      : h("span", { class: "route" }, names);
  }
  return table(runs, [
    { title: "Call", cell: route },
    { title: "Outcome", cell: (run) => outcomeBadge(run.outcome) },
    { title: "Time", kind: "number extra", cell: took },
    { title: "Price", kind: "number extra", cell: cost },
    { title: "Started", kind: "number extra muted", cell: (run) => ago(run.started) },
  ]);
}
