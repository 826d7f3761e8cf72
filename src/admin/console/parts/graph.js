// Draws who may call whom.

import { h, svg } from "../dom.js";
import { link } from "../router.js";
import { layOut } from "./layout.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [170, 32, 270, 44, 16];
/** How far an edge within one column swings out. */
const SWING = 56;
const LONGEST_LABEL = 22;

/** @typedef {{x: number, y: number}} Point */

/** @type {(graph: Graph, centre?: string) => Child} */
export function drawGraph({ agents, edges, partial }, centre) {
  const names = [...new Set([...edges.map((edge) => edge.from), ...agents.map((agent) => agent.name)])].sort();
  const { places, columns, rows } = layOut(names, edges);
  /** The middle of a node's left side. @param {string} name */
  function at(name) {
    const { column, row } = places.get(name) ?? { column: 0, row: 0 };
    return { x: MARGIN + column * ACROSS, y: MARGIN + row * DOWN + HEIGHT / 2 };
  }
  const lines = edges.map((edge) => drawEdge(edge, at(edge.from), at(edge.to)));

  /** @param {string | null} name */
  function highlight(name) {
    edges.forEach(({ from, to }, index) => lines[index].classList.toggle("faded", ![null, from, to].includes(name)));
  }
  /** @param {string} name */
  function drawNode(name) {
    const [agent, { x, y }] = [agents.find((agent) => agent.name === name), at(name)];
    const kind = `node ${agent ? (agent.isPeer ? "peer" : "agent") : "caller"}${name === centre ? " centre" : ""}`;
    const [on, off] = [() => highlight(name), () => highlight(null)];
    return svg(
      agent ? "a" : "g",
      {
        class: kind,
        href: agent && link(`agents/${name}`),
        pointerenter: on,
        pointerleave: off,
        focusin: agent && on,
        focusout: agent && off,
      },
      svg("title", {}, name),
      svg("rect", { x, y: y - HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: agent ? 7 : HEIGHT / 2 }),
      svg("text", { x: x + WIDTH / 2, y }, label(name)),
    );
  }

  const swing = edges.some(({ from, to }) => at(from).x === at(to).x) ? SWING : 0;
  const [width, height] = [
    (columns - 1) * ACROSS + WIDTH + 2 * MARGIN + swing,
    (rows - 1) * DOWN + HEIGHT + 2 * MARGIN,
  ];
  const flaws = edges.filter((edge) => edge.flaw);
  return [
    partial &&
      h(
        "p",
        { class: "partial" },
        centre ? "Only some neighbours are drawn." : "Only a part is drawn. Search, or open an agent.",
      ),
    h(
      "div",
      { class: "graph scroll", "--width": `${width}px` },
      svg(
        "svg",
        { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Who may call whom" },
        lines,
        names.map(drawNode),
      ),
    ),
    flaws.length > 0 &&
      h(
        "ul",
        { class: "flaws", "aria-label": "One-sided edges" },
        flaws.map(({ from, to, flaw }) => h("li", {}, h("strong", {}, `${from} → ${to}`), " ", flaw)),
      ),
    h(
      "footer",
      { class: "legend" },
      [
        ["allowed", "Allowed"],
        ["one-sided", "One-sided"],
        ["caller", "Apps and people"],
        ["peer", "Peer"],
      ].map(([kind, text]) => h("span", { class: kind }, text)),
    ),
  ];
}

/** @type {(edge: Edge, from: Point, to: Point) => SVGElement} */
function drawEdge(edge, from, to) {
  const [isForward, isLevel] = [to.x > from.x, to.x === from.x];
  // A way back runs lower, clear of the way there.
  const drop = isForward ? 0 : HEIGHT / 4;
  const start = { x: isForward || isLevel ? from.x + WIDTH : from.x, y: from.y + (isLevel ? 0 : drop) };
  const end = { x: isForward ? to.x : to.x + WIDTH, y: to.y + drop };
  const [bend, tail] = [isLevel ? start.x + SWING : (start.x + end.x) / 2, end.x + (isForward ? -7 : 7)];
  const title = edge.flaw ?? `${edge.from} may call ${edge.to}`;
  return svg(
    "g",
    { class: edge.flaw ? "edge one-sided" : "edge", role: "img" },
    svg("title", {}, title),
    svg("path", { d: `M${start.x} ${start.y}C${bend} ${start.y} ${bend} ${end.y} ${tail} ${end.y}` }),
    svg("polygon", { points: `${end.x},${end.y} ${tail},${end.y - 3.5} ${tail},${end.y + 3.5}` }),
  );
}

/** @param {string} name */
function label(name) {
  if (name === "*") return "Anyone with a key";
  return name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;
}
