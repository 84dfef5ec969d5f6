// Writes numbers and names for people.

/** @import { Quantities } from "../report.js" */

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

/** @param {number} value */
export const number = (value) => numbers.format(value);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** @param {number} megabytes */
export function size(megabytes) {
  const units = ["MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(megabytes, 1)) / 10), units.length - 1);
  return `${number(Math.round((megabytes / 1024 ** power) * 10) / 10)} ${units[power]}`;
}

/** @type {(resource: string, value?: number) => string} */
export const amount = (resource, value = 0) => (resource === "mem" || resource === "disk" ? size(value) : number(value));

/** @param {Quantities} all */
export const quantities = (all) =>
  Object.entries(all).map(([name, value]) => (name === "mem" ? size(value ?? 0) : `${amount(name, value)} ${name}`)).join(" · ");

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(Math.floor(seconds), 0);
  const [days, hours, minutes] = [Math.floor(whole / 86400), Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60];
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

/**
 * Turns TASK_FAILED into "failed".
 * @param {string} constant
 */
export const words = (constant) => constant.replace(/^(TASK|REASON)_/, "").replaceAll("_", " ").toLowerCase();
