// A card with one figure and its recent past.

/** @import { UsagePoint } from "../report.js" */

import { h, svg } from "./dom.js";
import { duration } from "./format.js";

const [width, height] = [300, 60];

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} title
 * @property {string} figure
 * @property {string} caption
 * @property {(point: UsagePoint) => number} value
 * @property {(point: UsagePoint) => number} ceiling the least that the chart's height must stand for
 * @property {(value: number) => string} format
 */

/**
 * @param {UsagePoint[]} points oldest first
 * @param {Series} series
 */
export function chartCard(points, series) {
  const times = points.map((point) => Date.parse(point.time));
  const [start, end] = [times[0] ?? 0, times.at(-1) ?? 0];
  const top = Math.max(...points.map(series.ceiling), ...points.map(series.value), Number.MIN_VALUE);
  const peak = series.format(Math.max(0, ...points.map(series.value)));
  const line = points.map((point, index) => {
    const x = (((times[index] ?? 0) - start) / (end - start || 1)) * width;
    return `${x.toFixed(1)},${(height - 1 - (series.value(point) / top) * (height - 2)).toFixed(1)}`;
  }).join(" ");
  return h("section", { class: `panel card ${series.name}`, "data-key": series.name },
    h("h2", {}, series.title),
    h("p", {}, h("strong", {}, series.figure), ` ${series.caption}`),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": `${series.title} over time, at most ${peak}` },
      svg("polygon", { points: `0,${height} ${line} ${width},${height}` }),
      svg("polyline", { points: line })),
    h("div", { class: "axis" }, h("span", {}, `${duration((end - start) / 1000)} ago`), h("span", {}, `peak ${peak}`), h("span", {}, "now")));
}
