// What stands around every page, and the screen for those who are not signed in.

import { signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { poll } from "./live.js";
import { link } from "./router.js";
import { attempt, command, toasts } from "./widgets.js";

const logo = () => h("img", { src: "/icon.svg", alt: "", width: 26, height: 26 });

/**
 * @param {Whoami} me
 * @param {Page[]} pages
 * @param {AbortSignal} signal
 */
export function shell(me, pages, signal) {
  const main = h("main", { tabindex: -1 });
  const links = new Map(pages.map((page) => [page, menuLink(page, signal)]));
  const reach = `${me.org ?? "Whole gateway"}${me.readOnly ? " · read-only" : ""}`;
  const element = h(
    "div",
    { class: "shell" },
    h(
      "header",
      { class: "sidebar" },
      h("div", { class: "brand" }, logo(), "Legate"),
      h("nav", { "aria-label": "Pages" }, [...links.values()]),
      h(
        "div",
        { class: "account" },
        h("div", {}, h("strong", {}, me.name), h("small", {}, reach)),
        h(
          "button",
          { class: "quiet", "aria-label": "Sign out", title: "Sign out", click: attempt(signOut) },
          icon("leave"),
        ),
      ),
    ),
    main,
    toasts,
  );

  /** @type {(page: Page, content: Child) => void} */
  function show(page, content) {
    document.title = `${page.title} · Legate`;
    for (const [other, anchor] of links) anchor.ariaCurrent = other === page ? "page" : null;
    main.dataset.page = page.path;
    main.focus({ preventScroll: true });
    fill(main, content);
    window.scrollTo(0, 0);
  }
  return { element, show };
}

/** @type {(page: Page, signal: AbortSignal) => HTMLAnchorElement} */
function menuLink({ path, title, icon: name, badge }, signal) {
  const mark = h("span", { class: "count" });
  if (badge) poll(signal, { every: 3000, load: badge, show: (text) => fill(mark, text) });
  return h("a", { href: link(path) }, icon(name), h("span", {}, title), mark);
}

/** @param {string} [why] */
export function signInScreen(why) {
  return h(
    "main",
    { class: "sign-in" },
    h(
      "div",
      { class: "card" },
      logo(),
      h("h1", {}, "Sign in to Legate"),
      why && h("p", { class: "notice", role: "alert" }, why),
      h(
        "p",
        {},
        "Run this where the gateway runs, or anywhere with an operator token, and open the link that it prints.",
      ),
      command("legate console"),
    ),
  );
}
