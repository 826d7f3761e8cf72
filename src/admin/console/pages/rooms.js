// The rooms in which people and agents talk.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { liveView } from "../live.js";
import { link } from "../router.js";
import { command, empty, heading, table } from "../widgets.js";
import { roomPage } from "./room.js";

const PAGE_SIZE = 100;
const MOST_LISTED = 1000;
const EXAMPLE = '[rooms."acme/dev"]\nmembers = ["acme/maya", "acme/assistant"]';

/** @type {Page} */
export const rooms = {
  path: "rooms",
  title: "Rooms",
  icon: "rooms",
  render: (visit) => (visit.rest ? roomPage(visit) : overview(visit)),
};

/** @param {Visit} visit */
function overview({ signal }) {
  let limit = PAGE_SIZE;
  const view = liveView(signal, { every: 5000, load: () => call("room_list", { limit }), render });

  function showMore() {
    limit += PAGE_SIZE;
    view.refresh();
  }

  /** @type {(found: Room[]) => Child} */
  function render(found) {
    if (!found.length) return empty("rooms", "No rooms yet", "Add one to legate.toml:", command(EXAMPLE));
    /** @type {(room: Room, areAgents: boolean) => string} */
    const seats = ({ members }, areAgents) => count(members.filter(({ owner }) => Boolean(owner) === areAgents).length);
    return [
      table(found, [
        {
          title: "Name",
          cell: ({ name }) => h("a", { class: "whole-row", href: link(`rooms/${name}`) }, h("strong", {}, name)),
        },
        { title: "Kind", kind: "extra muted", cell: (room) => (room.public ? "Public" : "Private") },
        { title: "People", kind: "number extra", cell: (room) => seats(room, false) },
        { title: "Agents", kind: "number", cell: (room) => seats(room, true) },
        { title: "Messages", kind: "number", cell: ({ last }) => count(last) },
      ]),
      found.length === limit &&
        h(
          "footer",
          {},
          h("span", {}, `The first ${count(limit)}`),
          limit < MOST_LISTED && h("button", { "data-key": "more", click: showMore }, "Show more"),
        ),
    ];
  }
  return [
    heading("Rooms", "Where people and agents talk, and ask each other for work."),
    h("div", { class: "card" }, view.element),
  ];
}
