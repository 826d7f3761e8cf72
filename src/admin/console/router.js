// Addresses have the form #/PAGE/REST?QUERY, so that any view can be linked to.

/** @type {(path: string, query?: Record<string, string | undefined>) => string} */
export function link(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, ...rest] = path.split("/");
  return { path, page, rest: rest.join("/"), query: new URLSearchParams(query) };
}

/** Notes a filter in the address, and leaves the page as it is. @param {Record<string, string | undefined>} values */
export function remember(values) {
  const { path, query } = currentRoute();
  history.replaceState(null, "", link(path, { ...Object.fromEntries(query), ...values }));
}
