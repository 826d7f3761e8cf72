// The pieces that pages are made of.

import { fill, h } from "./dom.js";
import { count, sentence } from "./format.js";
import { icon } from "./icons.js";
import { announceChange } from "./live.js";

const TOAST_MILLIS = 5000;
const TYPING_MILLIS = 200;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const note = h("p", {}, text);
  toasts.replaceChildren(note);
  setTimeout(() => note.remove(), TOAST_MILLIS);
}

/** A listener that reports its own failure. @param {() => Promise<unknown>} action */
export const attempt = (action) => () => action().catch((error) => toast(sentence(error)));

/** @type {(title: Child, subtitle: Child, ...actions: Child[]) => HTMLElement} */
export const heading = (title, subtitle, ...actions) =>
  h(
    "div",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), h("p", {}, subtitle)),
    h("div", { class: "row" }, actions),
  );

/** @type {(href: string, text: string) => HTMLElement} */
export const backLink = (href, text) => h("a", { class: "back", href }, icon("back"), text);

/** @type {(title: string, aside: Child, ...content: Child[]) => HTMLElement} */
export const panel = (title, aside, ...content) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), aside), content);

/** @type {(symbol: string, title: string, advice: string, ...more: Child[]) => HTMLElement} */
export const empty = (symbol, title, advice, ...more) =>
  h("div", { class: "empty" }, icon(symbol), h("h3", {}, title), h("p", {}, advice), more);

/** @param {string} text */
export const command = (text) => h("pre", { class: "command", tabindex: 0 }, text);

/** @type {(tone: string, text: string) => HTMLElement} */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @type {(figures: [string, Child][]) => HTMLElement} */
export const stats = (figures) =>
  h(
    "dl",
    { class: "stats card" },
    figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/**
 * A column's `kind` may hold `number`, and `extra` for one that a phone leaves out.
 * @template T
 * @param {T[]} rows
 * @param {{title: string, kind?: string, cell: (row: T) => Child}[]} columns
 */
export function table(rows, columns) {
  return h(
    "div",
    { class: "scroll" },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          columns.map(({ title, kind }) =>
            h("th", { class: kind, scope: "col" }, title || h("span", { class: "unseen" }, "Actions")),
          ),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) =>
          h(
            "tr",
            {},
            columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row))),
          ),
        ),
      ),
    ),
  );
}

/** A way that is `false` cannot be gone. @type {(text: string, previous: false | (() => void), next: false | (() => void)) => Child} */
export function pager(text, previous, next) {
  /** @type {(name: string, click: false | (() => void)) => Child} */
  const button = (name, click) => h("button", { "data-key": name, disabled: !click, click }, name);
  return (previous || next) && h("footer", {}, h("span", {}, text), button("Previous", previous), button("Next", next));
}

/** @type {(found: Found<unknown>, search: Required<Search>, refresh: () => void) => Child} */
export function offsetPager({ total, items }, search, refresh) {
  const [first, end] = [search.offset, search.offset + items.length];
  const move = (/** @type {number} */ by) => () => {
    search.offset = Math.max(0, first + by);
    refresh();
  };
  return pager(
    `${count(first + 1)}–${count(end)} of ${count(total)}`,
    first > 0 && move(-search.limit),
    end < total && move(search.limit),
  );
}

/** @type {(label: string, control: HTMLElement, hint?: string) => HTMLElement} */
export const field = (label, control, hint) =>
  h("label", { class: "field" }, h("span", {}, label, hint && h("small", {}, ` ${hint}`)), control);

/** For names and amounts, which no browser should correct. @param {import("./dom.js").Attributes} attributes */
export const input = (attributes) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** @type {(label: string, options: string[][], chosen: string, change: (value: string) => void) => HTMLSelectElement} */
export function select(label, options, chosen, change) {
  const element = h(
    "select",
    { "aria-label": label },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
  element.addEventListener("change", () => change(element.value));
  return element;
}

/** @type {(control: HTMLInputElement, settled: (text: string) => void) => HTMLInputElement} */
export function whenTyped(control, settled) {
  let timer = 0;
  control.addEventListener("input", () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => control.isConnected && settled(control.value.trim()), TYPING_MILLIS);
  });
  return control;
}

/** @type {(label: string, value: string, settled: (text: string) => void) => HTMLElement} */
export const searchBox = (label, value, settled) =>
  h(
    "div",
    { class: "search" },
    icon("search"),
    whenTyped(input({ type: "search", placeholder: label, "aria-label": label, value }), settled),
  );

/**
 * A modal form. It closes when `submit` succeeds, and shows why if that fails.
 * @param {{title: string, content: Child, action: string, danger?: boolean, submit?: () => Promise<unknown>}} form
 */
export function ask({ title, content, action, danger, submit }) {
  const [problem, button] = [
    h("p", { class: "notice bad", role: "alert" }),
    h("button", { class: danger ? "danger" : "primary" }, action),
  ];
  /** @param {Event} event */
  async function send(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      await submit?.();
      dialog.close();
      announceChange();
    } catch (error) {
      fill(problem, sentence(error));
    }
    button.disabled = false;
  }
  const cancel = submit && h("button", { type: "button", click: () => dialog.close() }, "Close");
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, close: () => dialog.remove() },
    h("form", { submit: send }, h("h2", {}, title), content, problem, h("div", { class: "row" }, cancel, button)),
  );
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
}
