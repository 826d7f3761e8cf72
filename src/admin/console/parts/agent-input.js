// A box for a name that suggests agents, a few at a time however many there are.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { input, whenTyped } from "../widgets.js";

const suggestions = h("datalist", { id: "agent-names" });

/** @param {string} text */
async function suggest(text) {
  if (!suggestions.isConnected) document.body.append(suggestions);
  // The box works as well without suggestions.
  const found = await call("agent_list", { search: { text, limit: 20 } }).catch(() => null);
  fill(
    suggestions,
    found?.items.map(({ name }) => h("option", { value: name })),
  );
}

/** @param {import("../dom.js").Attributes} attributes */
export const agentInput = (attributes) =>
  whenTyped(input({ list: suggestions.id, placeholder: "org/name", focus: () => suggest(""), ...attributes }), suggest);
