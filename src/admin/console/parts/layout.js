// Places a graph's nodes in columns, each as many calls from an entrance as its shortest way takes.

/** @typedef {{column: number, row: number}} Place */

/**
 * Rows may be fractions, since each column is centred on the tallest.
 * @type {(names: string[], edges: Edge[]) => {places: Map<string, Place>, columns: number, rows: number}}
 */
export function layOut(names, edges) {
  const columns = inColumns(names, edges);
  const rows = Math.max(...columns.map((column) => column.length));
  /** @type {Map<string, Place>} */
  const places = new Map();
  /** @param {number} column */
  const settle = (column) =>
    columns[column].forEach((name, index) =>
      places.set(name, { column, row: index + (rows - columns[column].length) / 2 }),
    );

  // Sorting a column by the mean row of its neighbours undoes most crossings.
  /** @type {(column: number, by: number) => void} */
  function sort(column, by) {
    /** @param {string} name */
    function pull(name) {
      const others = edges.flatMap(({ from, to }) => (from === name ? [to] : to === name ? [from] : []));
      const near = others.flatMap((other) => places.get(other) ?? []).filter((place) => place.column === by);
      return near.length ? near.reduce((total, { row }) => total + row, 0) / near.length : rows;
    }
    columns[column].sort((one, other) => pull(one) - pull(other));
    settle(column);
  }
  settle(0);
  if (columns.length > 1) {
    sort(1, 0);
    sort(0, 1);
  }
  for (let column = 1; column < columns.length; column++) sort(column, column - 1);
  return { places, columns: columns.length, rows };
}

/** @type {(names: string[], edges: Edge[]) => string[][]} */
function inColumns(names, edges) {
  /** @type {string[][]} */
  const columns = [];
  const left = new Set(names);
  const entrances = names.filter((name) => edges.every(({ to }) => to !== name));
  // A ring has no entrance, so it starts at any of its members.
  for (let next = entrances; left.size; next = [...left].slice(0, 1)) {
    for (let column = 0; next.length; column++) {
      const present = next;
      (columns[column] ??= []).push(...present);
      present.forEach((name) => left.delete(name));
      next = [...left].filter((name) => edges.some(({ from, to }) => to === name && present.includes(from)));
    }
  }
  return columns;
}
