// Keeps what is shown current by asking again while the tab is visible. The gateway holds nothing for a page.

import { fill, h } from "./dom.js";
import { sentence } from "./format.js";

/** A slow answer is asked for less often, so that an open tab cannot keep the store busy. */
const REST_FACTOR = 10;
const LONGEST_REST = 30_000;

/** Fires `change` when the operator has done something that other views may show. */
const changes = new EventTarget();
export const announceChange = () => changes.dispatchEvent(new Event("change"));

/**
 * Returns a function that asks again at once. An answer that a later question has overtaken is dropped.
 * @template T
 * @param {AbortSignal} signal
 * @param {{every: number, load: () => Promise<T>, show: (value: T) => void, fail?: (error: unknown) => void}} job
 */
export function poll(signal, { every, load, show, fail }) {
  let [timer, latest] = [0, 0];
  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const [turn, began] = [++latest, performance.now()];
    const finish = await load().then(
      (value) => () => show(value),
      (error) => () => fail?.(error),
    );
    if (turn !== latest || signal.aborted) return;
    const rest = Math.max(every, Math.min(LONGEST_REST, REST_FACTOR * (performance.now() - began)));
    timer = window.setTimeout(() => document.hidden || refresh(), rest);
    finish();
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  changes.addEventListener("change", refresh, { signal });
  refresh();
  return refresh;
}

/**
 * An element that is drawn again whenever what `load` gives has changed.
 * @template T
 * @param {AbortSignal} signal
 * @param {{every: number, load: () => Promise<T>, render: (value: T) => Child}} view
 */
export function liveView(signal, { every, load, render }) {
  const element = h("div", { class: "live" }, h("p", { class: "loading" }, "Loading…"));
  let shown = "";
  /** @type {(state: unknown, content: () => Child) => void} */
  const draw = (state, content) => {
    if (shown !== (shown = JSON.stringify(state))) fill(element, content());
  };
  const refresh = poll(signal, {
    every,
    load,
    show: (value) => draw(value, () => render(value)),
    fail: (error) => draw(sentence(error), () => h("p", { class: "notice bad", role: "alert" }, sentence(error))),
  });
  return { element, refresh };
}
