// Keeps the page that the URL names up to date.

/** @import { Child } from "./dom.js" */

import { explain } from "./api.js";
import { byId, patch, visible } from "./dom.js";
import { noSuchPage, pages } from "./pages.js";
import { currentRoute, hrefWith } from "./route.js";
import { handleTeardowns } from "./teardown.js";
import { handleTheme } from "./theme.js";

const pollMilliseconds = 2000;
const typingMilliseconds = 200;
const patienceMilliseconds = 15_000;

const main = byId("page", HTMLElement);
const problem = byId("problem", HTMLElement);

/** @type {() => Child[]} */
let draw = () => [];
let shownPage = currentRoute().page;
let loading = new AbortController();
let timer = 0;

function redraw() {
  patch(main, draw().filter((child) => child instanceof Node));
  const title = main.querySelector("h1")?.textContent;
  document.title = title ? `${title} · reeve` : "reeve";
}

/** @param {number} delay */
function refreshAfter(delay) {
  loading.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  if (document.hidden) return;
  loading = new AbortController();
  const { signal } = loading;
  const { page, query } = currentRoute();
  const began = performance.now();
  try {
    const loaded = await (pages.get(page) ?? noSuchPage)(query, AbortSignal.any([signal, AbortSignal.timeout(patienceMilliseconds)]));
    if (signal.aborted) return;
    draw = loaded;
    problem.hidden = true;
    redraw();
  } catch (error) {
    if (signal.aborted) return;
    problem.textContent = `Not up to date, and trying again: ${visible(explain(error))}`;
    problem.hidden = false;
  }
  // A leader that is slow to answer is asked less often.
  refreshAfter(pollMilliseconds + Math.min(2 * (performance.now() - began), 2 * pollMilliseconds));
}

function navigate() {
  const { page, query } = currentRoute();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = [`#/${page}`, `#/${page}s`].includes(link.getAttribute("href") ?? "") ? "page" : null;
  }
  if (page !== shownPage) {
    shownPage = page;
    draw = () => [];
    redraw();
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  for (const input of main.querySelectorAll("input")) input.value = query[input.name] ?? "";
  refreshAfter(0);
}

main.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", hrefWith({ [target.name]: target.value }));
  refreshAfter(typingMilliseconds);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  const search = main.querySelector("input[name=search]");
  if (!(search instanceof HTMLInputElement)) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => refreshAfter(0));
addEventListener("hashchange", navigate);
// Ages and countdowns move between answers.
setInterval(() => document.hidden || redraw(), 1000);

handleTheme();
handleTeardowns(() => refreshAfter(0));
navigate();
