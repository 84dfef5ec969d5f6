// The small parts that pages are made of.

/** @import { Child } from "./dom.js" */

import { h } from "./dom.js";
import { amount, number, words } from "./format.js";
import { currentRoute, href, hrefWith } from "./route.js";

export const pageSize = 50;

const tones = Object.entries({
  good: ["running", "active", "connected", "leader", "healthy"],
  busy: ["staging", "starting", "joining", "follower"],
  warn: ["killing", "stopping", "draining", "drained", "deactivated", "disconnected"],
  bad: ["failed", "error", "lost", "dropped", "unreachable", "down", "unhealthy"],
});

/** @param {string} state */
export function badge(state) {
  const text = words(state);
  return h("span", { class: `badge ${tones.find(([, states]) => states.includes(text))?.[0] ?? "quiet"}` }, text);
}

/** @type {(id: string, name: string) => Element} */
export const frameworkLink = (id, name) => h("a", { href: href("framework", { id }), title: id }, name || id);

/** @type {(id: string, hostname: string) => Element} */
export const agentLink = (id, hostname) => h("a", { href: href("agents", { agent: id }), title: id }, hostname || id);

/** @type {(title: string, aside: Child, ...body: Child[]) => Element} */
export const panel = (title, aside, ...body) =>
  h("section", { class: "panel", "data-key": title, "aria-label": title }, h("div", { class: "bar" }, h("h2", {}, title), aside), ...body);

/** @type {(title: string, ...aside: Child[]) => Element} */
export const heading = (title, ...aside) => h("div", { class: "heading", "data-key": "heading" }, h("h1", {}, title), ...aside);

/** @param {string} text */
export const note = (text) => h("p", { class: "note" }, text);

/**
 * Leaves out the facts that have no value.
 * @param {Record<string, Child>} all
 */
export const facts = (all) =>
  h("dl", { class: "panel facts" }, ...Object.entries(all).map(([name, value]) =>
    value && h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value))));

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} key
 * @param {Record<string, (row: Row) => Child>} columns
 * @param {string} empty what to say if there are no rows
 */
export function table(rows, key, columns, empty) {
  if (rows.length === 0) return note(empty);
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, ...Object.keys(columns).map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, ...rows.map((row) =>
      h("tr", { "data-key": key(row) }, ...Object.values(columns).map((cell) => h("td", {}, cell(row))))))));
}

/** @type {(resource: string, used?: number, total?: number) => Element} */
export const gauge = (resource, used = 0, total = 0) =>
  h("div", { class: "gauge" }, `${amount(resource, used)} / ${amount(resource, total)}`,
    h("progress", { value: used, max: total || 1, "aria-label": `${resource} in use` }));

/**
 * A text box whose value is a parameter of the view.
 * @type {(name: string, label: string) => Element}
 */
export const field = (name, label) =>
  h("input", { type: "search", name, value: currentRoute().query[name], placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: "false" });

/**
 * Links that each give a parameter of the view one value.
 * @param {string} name
 * @param {[value: string, label: string][]} options
 */
export function choices(name, options) {
  const chosen = currentRoute().query[name] ?? "";
  return h("div", { class: "choices", role: "group", "aria-label": name }, ...options.map(([value, label]) =>
    h("a", { href: hrefWith({ [name]: value }), "data-key": value, "aria-current": value === chosen && "true" }, label)));
}

/** @type {(name: string, label: string) => Child} */
export const removableFilter = (name, label) =>
  currentRoute().query[name] && h("a", { class: "button", href: hrefWith({ [name]: "" }), title: "Remove this filter" }, `${label} ×`);

/**
 * Goes above its table, where Tab reaches it before the rows.
 * @type {(matched?: number) => Child}
 */
export function pager(matched = 0) {
  const offset = Number(currentRoute().query.offset ?? 0);
  const last = Math.max(Math.ceil(matched / pageSize) - 1, 0) * pageSize;
  if (last === 0 && offset === 0) return undefined;
  /** @type {(label: string, to: number) => Element} */
  const step = (label, to) => h("a", { class: "button", href: hrefWith({ offset: to ? String(to) : "" }), "aria-disabled": to === offset && "true" }, label);
  return h("nav", { class: "pager", "aria-label": "Rows" },
    h("span", {}, `${number(Math.min(offset + 1, matched))}–${number(Math.min(offset + pageSize, matched))} of ${number(matched)}`),
    step("First", 0), step("Previous", Math.min(Math.max(offset - pageSize, 0), last)), step("Next", Math.min(offset + pageSize, last)), step("Last", last));
}
