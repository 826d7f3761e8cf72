// Sends one message to one agent, or to several side by side.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { chat } from "../parts/chat.js";
import { composer } from "../parts/messages.js";
import { empty, heading, input, toast } from "../widgets.js";

const MOST_CHATS = 4;
const ABOUT = "Stream a message to one agent, or to several.";

/** @type {Page} */
export const playground = { path: "playground", title: "Playground", icon: "playground", render };

/** A session keeps its conversations while the operator is on other pages. @type {WeakMap<AbortSignal, ReturnType<typeof bench>>} */
const benches = new WeakMap();

/** @param {Visit} visit */
function render({ query, sitting, me }) {
  if (me.readOnly) {
    const advice = "The Playground makes real calls, so it needs a token that was made without --read-only.";
    return [
      heading("Playground", ABOUT),
      h("div", { class: "card" }, empty("playground", "This token may only read", advice)),
    ];
  }
  const kept = benches.get(sitting) ?? bench(me, sitting);
  benches.set(sitting, kept);
  return kept(query.get("agent") ?? "");
}

/** Returns a function that gives the page, with a conversation for the agent if one is named. @type {(me: Whoami, signal: AbortSignal) => (agent: string) => Child} */
function bench(me, signal) {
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

  const content = [
    heading("Playground", ABOUT, h("label", { class: "inline" }, "Call as", caller), add),
    board,
    composer({ label: "Message", action: "Send", hint: "Enter sends. Shift and Enter begin a new line.", send }),
  ];
  return (agent) => {
    if (!chats.size) open(agent);
    else if (agent && ![...chats].some((one) => one.agent() === agent)) {
      const unnamed = [...chats].find((one) => !one.agent());
      if (unnamed) unnamed.choose(agent);
      else if (chats.size < MOST_CHATS) open(agent);
      else toast(`Close a conversation to make room for ${agent}.`);
    }
    // An element forgets how far it was scrolled when it leaves the document.
    queueMicrotask(() => board.querySelectorAll(".log").forEach((log) => (log.scrollTop = log.scrollHeight)));
    return content;
  };
}
