// Builds elements. A string only ever becomes a text node, so nothing that an agent or caller wrote can be markup.

/**
 * A function is a listener for the event of its name. A name that begins with `--` is a CSS variable.
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces an element's content. The keyboard's focus moves to the new element with the same `data-key` or link.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const keyOf = (/** @type {Element} */ element) => element.getAttribute("data-key") ?? element.getAttribute("href");
  const focused = document.activeElement;
  const key = focused && parent.contains(focused) && keyOf(focused);
  parent.replaceChildren(...flatten(children));
  const successor = key && [...parent.querySelectorAll("[data-key], [href]")].find((other) => keyOf(other) === key);
  if (successor instanceof HTMLElement || successor instanceof SVGElement) successor.focus({ preventScroll: true });
}

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...flatten(children));
  return element;
}

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
function flatten(children) {
  return children.flatMap((child) => (Array.isArray(child) ? flatten(child) : child || []));
}
