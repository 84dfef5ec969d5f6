// Calls the master that served the page.

/** @import { Status, Usage, Why } from "../report.js" */
/** @typedef {Record<string, string>} Query */
/** @typedef {Status & { received: number }} Snapshot */

/** The master answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  return `The master does not answer (${error instanceof Error ? error.message : String(error)}).`;
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {RequestInit} options
 */
export async function call(path, query, options) {
  // The page's own URL may hold credentials, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  url.search = String(new URLSearchParams(query));
  const response = await fetch(url, { cache: "no-store", ...options });
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim() || response.statusText);
  return response;
}

/** @type {(query: Query, signal: AbortSignal) => Promise<Snapshot>} */
export const getStatus = async (query, signal) => ({
  ...(await (await call("master/status", query, { signal })).json()),
  received: performance.now(),
});

/** @type {(query: Query, signal: AbortSignal) => Promise<Usage>} */
export const getUsage = async (query, signal) => (await call("master/usage", query, { signal })).json();

/** @type {(query: Query, signal: AbortSignal) => Promise<Why>} */
export const getWhy = async (query, signal) => (await call("reeve/v1/why", query, { signal })).json();

/** @type {(id: string, force: boolean) => Promise<Response>} */
export const tearDown = (id, force) =>
  call("master/teardown", {}, { method: "POST", body: new URLSearchParams({ frameworkId: id, force: String(force) }) });

/** @param {Snapshot} snapshot */
export const secondsSince = (snapshot) => (performance.now() - snapshot.received) / 1000;

/**
 * Seconds since a time, by the leader's clock, since the browser's may be wrong.
 * @param {Snapshot} snapshot
 * @param {string} time
 */
export const age = (snapshot, time) => (Date.parse(snapshot.time) - Date.parse(time)) / 1000 + secondsSince(snapshot);
