// The conversations that are handed off, to a person or to another agent.

import { call } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { announceChange, liveView } from "../live.js";
import { conversation, standing } from "../parts/conversation.js";
import { link } from "../router.js";
import { command, empty, heading } from "../widgets.js";

const PAGE_SIZE = 100;
const MOST_LISTED = 1000;
const EXAMPLE = '[[agents."acme/support".escalate]]\nkeywords = ["refund"]\nto = "owner_inbox"';

/** They outlast a visit, so that choosing a conversation leaves the list as it is. */
let [limit, scrolled] = [PAGE_SIZE, 0];

const entries = () => call("inbox_list", { limit });

/** @type {Page} */
export const inbox = { path: "inbox", title: "Inbox", icon: "inbox", render, badge };

async function badge() {
  const open = await entries();
  const waiting = open.filter((entry) => entry.waiting).length;
  return waiting ? `${waiting}${open.length === limit ? "+" : ""}` : "";
}

/** @param {Visit} visit */
function render(visit) {
  const list = liveView(visit.signal, { every: 1500, load: entries, render: (open) => listOf(open, visit.rest) });
  const keepPlace = new MutationObserver(() => {
    list.element.scrollTop = scrolled;
    keepPlace.disconnect();
  });
  keepPlace.observe(list.element, { childList: true });
  list.element.addEventListener("scroll", () => (scrolled = list.element.scrollTop));
  const chosen = visit.rest
    ? conversation(visit)
    : empty("inbox", "Choose a conversation", "Read it, reply to it, or give it back to its agent.");
  return [
    heading("Inbox", "Conversations that agents have handed off."),
    h(
      "div",
      { class: visit.rest ? "card inbox reading" : "card inbox" },
      list.element,
      h("section", { class: "reader", "aria-label": "Conversation" }, chosen),
    ),
  ];
}

/** @type {(open: InboxEntry[], chosen: string) => Child} */
function listOf(open, chosen) {
  if (!open.length) {
    const advice = "A conversation appears here when an agent hands it off, or when a rule like this one escalates it:";
    return !chosen && empty("inbox", "Nothing is waiting", advice, command(EXAMPLE));
  }
  /** @param {InboxEntry} entry */
  const item = (entry) =>
    h(
      "li",
      {},
      h(
        "a",
        { href: link(`inbox/${entry.id}`), "aria-current": entry.id === chosen && "true" },
        h("div", { class: "row" }, h("strong", {}, entry.caller), h("small", {}, ago(entry.since))),
        h("p", { dir: "auto" }, entry.reason.slice(0, 200) || "No reason was given."),
        h("div", { class: "row" }, h("small", {}, entry.agent), standing(entry)),
      ),
    );
  const waitingFirst = open.toSorted((one, other) => Math.sign(other.waiting) - Math.sign(one.waiting));
  return [
    h("ul", { class: "handoffs", "aria-label": "Open handoffs" }, waitingFirst.map(item)),
    open.length === limit &&
      h(
        "footer",
        {},
        h("span", {}, `The oldest ${limit}`),
        limit < MOST_LISTED && h("button", { "data-key": "more", click: showMore }, "Show more"),
      ),
  ];
}

function showMore() {
  limit += PAGE_SIZE;
  announceChange();
}
