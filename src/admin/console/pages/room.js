// One room: its messages by thread, the work that they ask for, and its members, notes and pins.

import { call } from "../api.js";
import { h } from "../dom.js";
import { ago, plural } from "../format.js";
import { liveView } from "../live.js";
import { link } from "../router.js";
import { ask, attempt, backLink, badge, empty, heading, panel } from "../widgets.js";

const PAGE_SIZE = 50;

/** Each state of an assignment, with its tone and its name. @type {Record<Assignment["state"], [string, string]>} */
const STAGES = {
  queued: ["plain", "Queued"],
  working: ["busy", "Working"],
  "waiting-for-input": ["warn", "Waiting for input"],
  done: ["good", "Done"],
  failed: ["bad", "Failed"],
};

/** @param {Visit} visit */
export function roomPage({ rest, query, signal }) {
  const name = rest.toLowerCase();
  const [thread, before] = ["thread", "before"].map((key) => Number(query.get(key)) || undefined);
  const view = liveView(signal, {
    every: 1500,
    load: () => call("room_read", { room: name, browse: { thread, before, limit: PAGE_SIZE } }),
    render({ room, messages }) {
      const first = messages[0]?.number;
      const earlier = link(`rooms/${name}`, { thread: thread?.toString(), before: String(first) });
      return h(
        "div",
        { class: "with-aside" },
        h(
          "div",
          { class: "stack" },
          threads(name, messages),
          messages.length === PAGE_SIZE && first > (thread ?? 1) && h("a", { href: earlier }, "Earlier messages"),
        ),
        h("div", { class: "stack" }, about(room)),
      );
    },
  });
  const subtitle =
    thread || before
      ? [
          thread ? `Only thread ${thread}. ` : "Earlier messages. ",
          h("a", { href: link(`rooms/${name}`) }, "Show the latest"),
        ]
      : "The thread with the latest message comes first.";
  return [backLink(link("rooms"), "Rooms"), heading(name, subtitle), view.element];
}

/** @type {(room: string, messages: RoomMessage[]) => Child} */
function threads(room, messages) {
  if (!messages.length) {
    return h("div", { class: "card" }, empty("rooms", "No messages", "Members post with room_post, on /rpc or /mcp."));
  }
  return [...Map.groupBy(messages.toReversed(), (message) => message.thread)].map(([thread, said]) =>
    panel(
      `Thread ${thread}`,
      said.at(-1)?.number !== thread &&
        h("a", { href: link(`rooms/${room}`, { thread: String(thread) }) }, "Whole thread"),
      h(
        "ol",
        { class: "padded stack posts" },
        said.toReversed().map((message) => post(room, message)),
      ),
    ),
  );
}

/** @type {(room: string, message: RoomMessage) => Child} */
function post(room, { number, from, owner, alias, time, text, isCut, files, assignments }) {
  return h(
    "li",
    {},
    h(
      "div",
      { class: "row" },
      h("strong", {}, from ?? "Legate"),
      owner && h("small", {}, `agent of ${owner}`),
      alias && h("small", { dir: "auto" }, `for ${alias}`),
      h("small", {}, `#${number} · `, ago(time), files > 0 && ` · ${plural(files, "file")}`),
    ),
    h("p", { class: from ? "said" : "said muted", dir: "auto" }, text, isCut && "…"),
    isCut && h("div", {}, opener(room, number, "Read all")),
    assignments.length > 0 && h("div", { class: "progress row" }, assignments.map(assignment)),
  );
}

/** Work that no run has begun, or that waits in an inbox, has no chain. @param {Assignment} assigned */
function assignment({ agent, state, taskId }) {
  const content = [badge(...STAGES[state]), agent];
  return taskId
    ? h("a", { class: "row", href: link(`chains/${taskId}`) }, content)
    : h("span", { class: "row" }, content);
}

/** A button that shows one message whole. @type {(room: string, number: number, label: string) => Child} */
function opener(room, number, label) {
  async function open() {
    const { from, text } = (await call("room_message", { room, number })).message;
    const content = h("p", { class: "said", dir: "auto" }, text);
    ask({ title: `Message ${number}, from ${from ?? "Legate"}`, content, action: "Close" });
  }
  return h("button", { "data-key": `${label} ${number}`, click: attempt(open) }, label);
}

/** @param {Room} room */
function about({ name, members, notes, pins, knocks }) {
  /** @type {(member: string, role: string) => Child} */
  const seat = (member, role) => h("li", {}, h("strong", {}, member), h("small", {}, role));
  return [
    panel(
      "Members",
      null,
      h(
        "ul",
        { class: "padded stack posts" },
        members.map(({ name, owner, isManager }) =>
          seat(name, `${owner ? `Agent of ${owner}` : "Person"}${isManager ? " · manager" : ""}`),
        ),
        knocks.map((name) => seat(name, "Asks to join")),
      ),
    ),
    notes && panel("Notes", null, h("p", { class: "padded said", dir: "auto" }, notes)),
    pins.length > 0 &&
      panel(
        "Pins",
        null,
        h(
          "div",
          { class: "padded row pins" },
          pins.map((number) => opener(name, number, `Message ${number}`)),
        ),
      ),
  ];
}
