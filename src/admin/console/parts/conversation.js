// One handoff: what was said, a reply, and the way back to its agent.

import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, sentence } from "../format.js";
import { announceChange, poll } from "../live.js";
import { link } from "../router.js";
import { ask, backLink, badge, empty, field, toast } from "../widgets.js";
import { bubble, composer, following } from "./messages.js";

/** An agent's name has a slash, and no destination of a person's does. @param {InboxEntry} entry */
const isWithAgent = (entry) => entry.to.includes("/");

/** @param {InboxEntry} entry */
export function standing(entry) {
  if (isWithAgent(entry)) return badge("busy", entry.isTransfer ? "Transfer" : "Bridge");
  return entry.waiting
    ? badge("warn", entry.waiting > 1 ? `${entry.waiting} waiting` : "Waiting")
    : badge("plain", "With a person");
}

/** @param {Visit} visit */
export function conversation({ rest: id, signal, me }) {
  const [head, log] = [h("header"), h("div", { class: "log", role: "log", tabindex: 0, "aria-label": "Messages" })];
  const form = composer({
    label: "Reply",
    action: "Send reply",
    hint: "The caller gets it as the agent's answer.",
    send,
  });
  form.hidden = true;
  let shown = "";

  /** @param {string} text */
  async function send(text) {
    const answered = await call("inbox_reply", { id, text });
    toast(answered ? "Reply sent." : "No message is waiting, so the reply is kept for the caller's next one.");
    announceChange();
  }

  /** @param {Conversation} found */
  function show(found) {
    if (shown === (shown = JSON.stringify(found))) return;
    form.hidden = me.readOnly || isWithAgent(found);
    fill(
      head,
      h("div", {}, h("h2", {}, found.caller), h("small", {}, whereabouts(found), " · ", ago(found.since))),
      controls(found, !me.readOnly),
    );
    following(log, () => fill(log, transcript(found)));
  }

  /** @param {unknown} error */
  function fail(error) {
    shown = "";
    fill(head);
    fill(log, empty("inbox", "This conversation cannot be shown", `It may have been released. ${sentence(error)}`));
  }

  poll(signal, { every: 1500, load: () => call("inbox_get", { id }), show, fail });
  return [backLink(link("inbox"), "Inbox"), head, log, form];
}

/** @param {Conversation} found */
function whereabouts({ agent, to, destination }) {
  const receiver = to === "owner_inbox" ? "this inbox" : destination ? `${destination} (${to})` : to;
  return `${agent} → ${receiver}`;
}

/** @param {Conversation} found */
function transcript({ caller, agent, reason, context, movedFrom, turns, unsent }) {
  const notes = [
    ["Reason", reason],
    ["Context", context],
    ["Moved from", movedFrom.join(", then ")],
  ].filter(([, text]) => text);
  return [
    notes.length > 0 &&
      h(
        "dl",
        { class: "facts notice" },
        notes.map(([name, text]) => [h("dt", {}, name), h("dd", { dir: "auto" }, text)]),
      ),
    turns.map(({ from, text }) =>
      from === "caller" ? bubble("theirs", caller, text) : bubble("ours", from === "agent" ? agent : from, text),
    ),
    unsent.map((text) => bubble("ours unsent", "Not sent yet. The caller gets it with its next message.", text)),
  ];
}

/** @type {(found: Conversation, mayChange: boolean) => Child} */
function controls(found, mayChange) {
  return h(
    "div",
    { class: "row" },
    h("a", { class: "button quiet", href: link(`chains/${found.task}`) }, "Open chain"),
    mayChange && found.mayMoveTo.length > 0 && h("button", { "data-key": "move", click: () => move(found) }, "Move"),
    mayChange && h("button", { "data-key": "release", click: () => release(found) }, "Release bridge"),
  );
}

/** @param {Conversation} found */
function move({ id, destination, mayMoveTo }) {
  const to = h(
    "select",
    {},
    mayMoveTo.map((name) => h("option", {}, name)),
  );
  ask({
    title: "Move the conversation",
    content: [
      h("p", {}, `It goes on in a new thread, and ${destination} takes no more replies.`),
      field("Destination", to),
    ],
    action: "Move conversation",
    submit: () => call("inbox_move", { id, to: to.value }).then(() => toast(`Moved to ${to.value}.`)),
  });
}

/** @param {Conversation} found */
function release({ id, agent, waiting }) {
  const notes = h("textarea", { rows: 3 });
  ask({
    title: `Give the conversation back to ${agent}?`,
    content: [
      waiting > 0 &&
        h(
          "p",
          { class: "notice warn" },
          "The caller still waits for an answer, and will be told to send its message again.",
        ),
      field("Notes for the agent", notes, "optional"),
    ],
    action: "Release",
    async submit() {
      await call("inbox_release", { id, notes: notes.value.trim() || undefined });
      toast(`The conversation is back with ${agent}.`);
      location.assign(link("inbox"));
    },
  });
}
