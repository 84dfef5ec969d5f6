// The URL's fragment holds all that is chosen, so that every view can be linked to.

/** @import { Query } from "./api.js" */
/** @typedef {{ page: string, query: Query }} Route */

/** @returns {Route} */
export function currentRoute() {
  const url = new URL(location.hash.replace(/^#\/*/, "./"), location.origin);
  return { page: url.pathname.slice(1), query: Object.fromEntries(url.searchParams) };
}

/**
 * @param {string} page
 * @param {Query} query
 */
export function href(page, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${page}${search && "?"}${search}`;
}

/**
 * This view with some choices changed, from its first row.
 * @param {Query} changes
 */
export function hrefWith(changes) {
  const { page, query } = currentRoute();
  return href(page, { ...query, offset: "", ...changes });
}
