// Callers' API keys.

import { call } from "../api.js";
import { h } from "../dom.js";
import { ago, money } from "../format.js";
import { icon } from "../icons.js";
import { liveView } from "../live.js";
import { remember } from "../router.js";
import { ask, badge, command, empty, field, heading, input, offsetPager, searchBox, table, toast } from "../widgets.js";

/** @type {Page} */
export const keys = { path: "keys", title: "Keys", icon: "keys", render };

/** @param {Visit} visit */
function render({ query, signal, me }) {
  const search = { text: query.get("search") ?? "", offset: 0, limit: 25 };
  const view = liveView(signal, { every: 15_000, load, render: list });

  /** @returns {Promise<Found<Key> & {text: string}>} */
  async function load() {
    const found = await call("key_search", { search });
    if (found.items.length || !search.offset) return { ...found, text: search.text };
    // The last key of the last page has been revoked.
    search.offset = Math.max(0, search.offset - search.limit);
    return load();
  }

  /** @type {(found: Found<Key> & {text: string}) => Child} */
  function list(found) {
    if (!found.total) {
      return found.text
        ? empty("search", "No key matches", "Search by a part of its holder's name, or by the start of its id.")
        : empty(
            "keys",
            "No keys yet",
            "Each app, person or agent that calls needs one. Create it here, or run:",
            command(`legate key create ${me.org ?? "acme"}/my-app`),
          );
    }
    return [
      table(found.items, [
        { title: "Holder", cell: (key) => h("strong", {}, key.principal) },
        { title: "Id", kind: "extra muted", cell: (key) => h("code", {}, key.id) },
        {
          title: "Limits",
          kind: "extra muted",
          cell: (key) =>
            [key.rate, key.monthlyBudget && `${money(key.monthlyBudget)} a month`].filter(Boolean).join(" · ") ||
            "None",
        },
        { title: "Created", kind: "muted", cell: (key) => ago(key.created) },
        {
          title: "Expires",
          kind: "extra muted",
          cell: ({ expires }) =>
            !expires ? "Never" : Date.parse(expires) < Date.now() ? badge("warn", "Expired") : ago(expires),
        },
        {
          title: "",
          kind: "number",
          cell: (key) =>
            !me.readOnly &&
            h(
              "button",
              {
                class: "quiet",
                "data-key": key.id,
                "aria-label": `Revoke key ${key.id} of ${key.principal}`,
                click: () => revoke(key),
              },
              "Revoke",
            ),
        },
      ]),
      offsetPager(found, search, view.refresh),
    ];
  }

  /** @param {string} text */
  function filter(text) {
    Object.assign(search, { text, offset: 0 });
    remember({ search: text });
    view.refresh();
  }

  return [
    heading(
      "Keys",
      "What callers show to the gateway.",
      searchBox("Search keys", search.text, filter),
      !me.readOnly && h("button", { class: "primary", click: () => create(me) }, icon("plus"), "Create key"),
    ),
    h("div", { class: "card" }, view.element),
  ];
}

/** @param {Whoami} me */
function create(me) {
  const principal = input({ required: true, placeholder: `${me.org ?? "acme"}/my-app` });
  const limits = ["90d", "10/s", "50.00"].map((placeholder) => input({ placeholder }));
  ask({
    title: "Create a key",
    content: [
      field("Holder", principal, "as org/name"),
      ["Expires after", "Rate", "Monthly budget"].map((label, index) => field(label, limits[index], "optional")),
    ],
    action: "Create key",
    async submit() {
      const [expires, rate, monthlyBudget] = limits.map((limit) => limit.value.trim() || undefined);
      const created = await call("key_create", {
        principal: principal.value.trim(),
        terms: { expires, rate, monthlyBudget },
      });
      // After this form has closed and given the focus back.
      setTimeout(() => reveal(created));
    },
  });
}

/** @param {Key & {key: string}} created */
function reveal({ key, principal }) {
  const box = input({
    value: key,
    readonly: true,
    class: "secret",
    "aria-label": "The new key",
    focus: () => box.select(),
  });
  // Browsers offer the clipboard only on HTTPS and on loopback.
  /** @type {HTMLElement} */
  const copy = h(
    "button",
    {
      type: "button",
      click: () =>
        navigator.clipboard.writeText(key).then(
          () => (copy.textContent = "Copied"),
          () => box.focus(),
        ),
    },
    "Copy",
  );
  ask({
    title: `The key of ${principal}`,
    content: [
      h("p", {}, "Copy it now. It is not shown again."),
      h("div", { class: "row" }, box, window.isSecureContext && copy),
    ],
    action: "Done",
  });
}

/** @param {Key} key */
function revoke({ id, principal }) {
  ask({
    title: "Revoke this key?",
    content: h("p", {}, `Key ${id} of ${principal} stops working at once. That cannot be undone.`),
    action: "Revoke key",
    danger: true,
    submit: () => call("key_revoke", { id }).then(() => toast(`Revoked the key of ${principal}.`)),
  });
}
