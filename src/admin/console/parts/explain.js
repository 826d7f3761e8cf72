// "May A call B, and why."

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { sentence } from "../format.js";
import { icon } from "../icons.js";
import { field, input, panel } from "../widgets.js";
import { agentInput } from "./agent-input.js";

const RULES = ["Outbound", "Inbound", "Organizations", "Requester", "Limits"];

/** @param {{caller?: string, agent?: string, requester?: string}} given */
export function explainer(given) {
  const [caller, agent] = [
    agentInput({ required: true, value: given.caller }),
    agentInput({ required: true, value: given.agent }),
  ];
  const requester = input({ placeholder: "org/name", value: given.requester });
  const verdict = h("div", { class: "verdict", role: "status" });

  /** @param {Event} [event] */
  async function check(event) {
    event?.preventDefault();
    const asked = {
      caller: caller.value.trim(),
      agent: agent.value.trim(),
      requester: requester.value.trim() || undefined,
    };
    fill(
      verdict,
      await call("explain", asked).then(describe, (error) => h("p", { class: "notice bad" }, sentence(error))),
    );
    verdict.scrollIntoView({ block: "nearest" });
  }
  if (given.caller && given.agent) check();

  return panel(
    "May A call B?",
    null,
    h(
      "form",
      { class: "padded stack", submit: check },
      field("Caller", caller),
      field("Agent", agent),
      field("Requester", requester, "for a linked call"),
      h("button", {}, "Explain"),
      verdict,
    ),
  );
}

/** @param {Explanation} explanation */
function describe({ allowed, reason, rule, rules }) {
  return [
    h(
      "p",
      { class: allowed ? "notice good" : "notice bad" },
      h("strong", {}, allowed ? "Allowed." : "Denied."),
      allowed ? " Rates and credit are checked at each call." : ` ${reason}, by rule ${rule}.`,
    ),
    h(
      "ol",
      {},
      rules.map(({ rule, holds, explanation }) =>
        h(
          "li",
          { class: holds ? "good" : "bad" },
          icon(holds ? "check" : "cross"),
          h(
            "div",
            {},
            h("strong", {}, `${rule}. ${RULES[rule - 1]}`),
            h("span", { class: "unseen" }, holds ? " holds:" : " refuses:"),
            h("p", {}, explanation),
          ),
        ),
      ),
    ),
  ];
}
