// Sends one message to one agent, or to several side by side.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { chat } from "../parts/chat.js";
import { composer } from "../parts/messages.js";
import { empty, heading, input } from "../widgets.js";

const MOST_CHATS = 4;
const ABOUT = "Stream a message to one agent, or to several.";

/** @type {Page} */
export const playground = { path: "playground", title: "Playground", icon: "playground", render };

/** @param {Visit} visit */
function render({ query, signal, me }) {
  if (me.readOnly) {
    const advice = "The Playground makes real calls, so it needs a token that was made without --read-only.";
    return [
      heading("Playground", ABOUT),
      h("div", { class: "card" }, empty("playground", "This token may only read", advice)),
    ];
  }
  /** @type {Set<ReturnType<typeof chat>>} */
  const chats = new Set();
  const board = h("div", { class: "chats" });
  const caller = input({
    placeholder: `${me.org ?? "org"}/operator`,
    title: "By default, operator in the agent's organization",
  });
  const add = h("button", { click: () => open("").element.querySelector("input")?.focus() }, icon("plus"), "Add agent");

  /** @param {string} agent */
  function open(agent) {
    const closed = new AbortController();
    const opened = chat({ agent, signal: AbortSignal.any([signal, closed.signal]), close });
    function close() {
      closed.abort();
      chats.delete(opened);
      opened.element.remove();
      add.disabled = false;
      if (!chats.size) open(opened.agent());
      add.focus();
    }
    chats.add(opened);
    board.append(opened.element);
    add.disabled = chats.size >= MOST_CHATS;
    return opened;
  }

  /** @param {string} text */
  async function send(text) {
    const named = [...chats].filter((one) => one.agent());
    if (!named.length) throw new Error("Name an agent first.");
    for (const one of named) one.send(caller.value.trim() || `${me.org ?? one.agent().split("/")[0]}/operator`, text);
  }

  open(query.get("agent") ?? "");
  return [
    heading("Playground", ABOUT, h("label", { class: "inline" }, "Call as", caller), add),
    board,
    composer({ label: "Message", action: "Send", hint: "Enter sends. Shift and Enter begin a new line.", send }),
  ];
}
