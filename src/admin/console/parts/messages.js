// Conversations: what was said, and the box in which to say more.

import { h } from "../dom.js";
import { sentence } from "../format.js";
import { toast } from "../widgets.js";

/** How near its end a log must be scrolled to keep following. */
const FOLLOW_PIXELS = 80;

/** `kind` is `theirs`, or `ours` with more classes. @type {(kind: string, author: string, text: Child) => HTMLElement} */
export const bubble = (kind, author, text) =>
  h("div", { class: `bubble ${kind}` }, h("small", {}, author), h("p", { dir: "auto" }, text));

/** Changes a log, and scrolls to its end unless the reader has scrolled back. @type {(log: Element, change: () => void) => void} */
export function following(log, change) {
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_PIXELS;
  change();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

/**
 * The text stays in the box if `send` fails.
 * @param {{label: string, action: string, hint: string, send: (text: string) => Promise<unknown>}} options
 */
export function composer({ label, action, hint, send }) {
  const button = h("button", { class: "primary" }, action);
  const box = h("textarea", { rows: 2, "aria-label": label, placeholder: `${label}…`, keydown: sendOnEnter });
  const form = h("form", { class: "composer", submit }, box, h("div", { class: "row" }, h("small", {}, hint), button));

  /** @param {KeyboardEvent} event */
  function sendOnEnter(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
  }

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    const text = box.value.trim();
    if (!text || button.disabled) return;
    button.disabled = box.readOnly = true;
    await send(text).then(
      () => (box.value = ""),
      (error) => toast(sentence(error)),
    );
    button.disabled = box.readOnly = false;
    box.focus();
  }
  return form;
}
