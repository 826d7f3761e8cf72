import { svg } from "./dom.js";

/** Outlines on a grid of 24. @type {Record<string, string>} */
const PATHS = {
  inbox: "M3 13l3-8h12l3 8v5a1 1 0 0 1-1 1H4a1 1 0 0 1-1-1zM3 13h5l1.5 3h5l1.5-3h5",
  rooms: "M3 4h13v9H8l-5 4zM19 9h2v12l-4-4h-7v-1",
  agents: "M3 9.5h5v5H3zM16 3.5h5v5h-5zM16 15.5h5v5h-5zM8 12h4M16 6h-4v12h4",
  chains: "M3 6h18M7 12h8M12 18h7",
  usage: "M5 20v-6M12 20V4M19 20V9",
  keys: "M12 16a4 4 0 1 1-8 0 4 4 0 0 1 8 0zM11 13l9-9M16.5 7.5l3 3",
  playground: "M7 4.5v15l12-7.5z",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0zM15.5 15.5L20 20",
  plus: "M12 5v14M5 12h14",
  check: "M5 12.5l4.5 4.5L19 7",
  cross: "M6 6l12 12M18 6L6 18",
  back: "M14 6l-6 6 6 6",
  arrow: "M5 12h14M14 7l5 5-5 5",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
};

/** @param {string} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
