// A page loads what it shows, and returns a function that draws it as of the moment of the call.

/** @import { Query, Snapshot } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Section, UsagePoint, Why } from "../report.js" */
/** @typedef {(query: Query, signal: AbortSignal) => Promise<() => Child[]>} Page */

import { age, getStatus, getUsage, getWhy, Refusal } from "./api.js";
import { chartCard } from "./chart.js";
import { h } from "./dom.js";
import { amount, counted, duration, number, percent, quantities, size, words } from "./format.js";
import { tailLines } from "./log.js";
import { href } from "./route.js";
import { agentTable, ago, frameworkTable, hardStopTable, lingeringTable, masterTable, taskTable } from "./tables.js";
import { teardownButton } from "./teardown.js";
import { agentLink, badge, choices, facts, field, frameworkLink, heading, note, pager, pageSize, panel, removableFilter, table } from "./widgets.js";

const overviewRows = "5";

/** @type {(show: string, query: Query, signal: AbortSignal) => Promise<Snapshot>} */
const getPage = (show, query, signal) => getStatus({ ...query, show, limit: String(pageSize) }, signal);

/** @type {(status: Snapshot, section: Section, query?: Query) => Element} */
const linkToAll = (status, section, query) => h("a", { href: href(section, query) }, `All ${number(status.matched[section] ?? 0)}`);

/** @type {(status: Snapshot, points: UsagePoint[]) => Element} */
function usageCards(status, points) {
  const resources = Object.entries({ cpus: "CPUs", mem: "Memory", disk: "Disk", gpus: "GPUs" }).filter(([name]) => name !== "gpus" || status.total.gpus);
  return h("div", { class: "cards", "data-key": "cards" },
    ...resources.map(([name, title]) => chartCard(points, {
      name, title,
      figure: percent((status.used[name] ?? 0) / (status.total[name] || 1)),
      caption: `${amount(name, status.used[name])} of ${amount(name, status.total[name])}`,
      value: (point) => point.used[name] ?? 0,
      ceiling: (point) => point.total[name] ?? 0,
      format: (value) => amount(name, value),
    })),
    chartCard(points, {
      name: "tasks", title: "Tasks",
      figure: number(points.at(-1)?.tasks ?? 0),
      caption: `on ${counted(status.matched.agents ?? 0, "agent")}`,
      value: (point) => point.tasks,
      ceiling: (point) => point.tasks * 1.2,
      format: number,
    }));
}

/** @type {Page} */
async function overview(query, signal) {
  const [status, usage] = await Promise.all([
    getStatus({ state: "TASK_FAILED", limit: overviewRows }, signal),
    getUsage({ span: query.span ?? "15m" }, signal),
  ]);
  const ailing = status.agents.filter((agent) => agent.state === "unreachable" || agent.state === "disconnected");
  return () => [
    heading("Cluster", h("span", { class: "id" }, `${status.cluster_id} · reeve ${status.version}`),
      choices("span", [["", "15 min"], ["1h", "1 hour"], ["24h", "24 hours"]])),
    usageCards(status, usage.points),
    ailing.length > 0 && panel("Agents out of touch", linkToAll(status, "agents"), agentTable({ ...status, agents: ailing }, "")),
    status.lingering.length > 0 && panel("Lingering", linkToAll(status, "lingering"), lingeringTable(status)),
    h("div", { class: "columns", "data-key": "columns" },
      panel("Frameworks", linkToAll(status, "frameworks"), frameworkTable(status, "No framework has subscribed yet. Try: reeve run -- echo hello")),
      panel("Masters", undefined, masterTable(status))),
    panel("Failed tasks", linkToAll(status, "tasks", { state: "TASK_FAILED" }), taskTable(status, "No failed task is on record.")),
  ];
}

/** @type {(status: Snapshot, chosen?: string) => Element} */
function stateChoices(status, chosen) {
  const counts = Object.entries({ ...(chosen && { [chosen]: 0 }), ...status.task_states }).sort(([a], [b]) => a.localeCompare(b));
  /** @type {[string, string][]} */
  const states = counts.map(([state, count]) => [state, `${words(state)} ${number(count)}`]);
  return choices("state", [["", `all ${number(counts.reduce((sum, [, count]) => sum + count, 0))}`], ...states]);
}

/** @type {(status: Snapshot, query: Query) => Element} */
const taskList = (status, query) => h("section", { class: "panel", "data-key": "tasks", "aria-label": "Tasks" },
  h("div", { class: "bar" }, field("search", "Search tasks by name or ID"), stateChoices(status, query.state)),
  pager(status.matched.tasks), taskTable(status, "No task matches."));

/** @type {Page} */
async function tasks(query, signal) {
  const status = await getPage("tasks", query, signal);
  return () => [heading("Tasks", removableFilter("agent", `on ${status.tasks[0]?.hostname || query.agent}`)), taskList(status, query)];
}

/** @type {Page} */
async function frameworks(query, signal) {
  const status = await getPage("frameworks", query, signal);
  return () => [
    heading("Frameworks"),
    h("section", { class: "panel" }, h("div", { class: "bar" }, field("search", "Search frameworks by name or ID")),
      pager(status.matched.frameworks), frameworkTable(status, "No framework matches.")),
  ];
}

/** @type {Page} */
async function agents(query, signal) {
  const status = await getPage("agents", query, signal);
  return () => [
    heading("Agents", removableFilter("agent", `only ${status.agents[0]?.hostname ?? query.agent}`)),
    h("section", { class: "panel" }, h("div", { class: "bar" }, field("search", "Search agents by name, address or ID")),
      pager(status.matched.agents), agentTable(status, "No agent matches.")),
  ];
}

/** @type {Page} */
async function lingering(query, signal) {
  const status = await getPage("lingering,hard_stops", query, signal);
  return () => [
    heading("Lingering", h("span", { class: "quiet" }, "What a finished framework still holds when its grace ends is killed.")),
    pager(Math.max(status.matched.lingering ?? 0, status.matched.hard_stops ?? 0)),
    panel("Finished, with something left", undefined, lingeringTable(status)),
    panel("Hard stops", undefined, hardStopTable(status)),
  ];
}

/** @param {Why | Refusal} why */
function whyPanel(why) {
  const need = field("need", "For a task of, say, cpus:4;mem:1024");
  if (why instanceof Refusal) return panel("Why it waits", need, note(why.message));
  return panel("Why it waits", need,
    h("ul", { class: "reasons" }, ...why.reasons.map((reason) => h("li", {}, badge(reason.cause), h("span", {}, reason.message)))),
    why.roles.length > 0 && table(why.roles, (role) => role.role, {
      Role: (role) => role.role,
      Weight: (role) => number(role.weight),
      "Dominant share": (role) => percent(role.share),
      "In use or on offer": (role) => quantities(role.allocated),
      Quota: (role) => quantities(role.limits ?? {}) || "none",
    }, ""));
}

/** @type {Page} */
async function framework({ id = "", need = "", ...query }, signal) {
  const [status, list] = await Promise.all([
    getPage("frameworks,lingering,hard_stops", { framework: id }, signal),
    getPage("tasks", { ...query, framework: id }, signal),
  ]);
  const app = status.frameworks.find((found) => found.id === id);
  if (!app) return () => [heading("No such framework"), note(`${id} is not yours, or its record is no longer kept.`)];
  const live = app.state === "connected" || app.state === "disconnected";
  const why = live && await getWhy({ framework: id, need }, signal).catch((/** @type {unknown} */ error) => {
    if (error instanceof Refusal && error.status === 400) return error;
    throw error;
  });
  return () => [
    heading(app.name || id, badge(app.state), live && teardownButton(id, app.name, false)),
    facts({
      ID: id, Principal: app.principal, User: app.user, Roles: app.roles.join(", "),
      Subscribed: ago(status, app.registered), "In use": quantities(app.used),
    }),
    why && whyPanel(why),
    status.lingering.length > 0 && panel("Lingering", undefined, lingeringTable(status)),
    status.hard_stops.length > 0 && panel("Hard stops", undefined, hardStopTable(status)),
    taskList(list, query),
  ];
}

/** @type {Page} */
async function task({ framework = "", task = "", run = "", stream = "stdout" }, signal) {
  const status = await getPage("tasks", { framework, task, run }, signal);
  const found = status.tasks[0];
  const log = String(new URLSearchParams({ framework, task, run: run || (found?.run ?? ""), stream }));
  return () => [
    found ? heading(found.name || found.id, badge(found.state), found.healthy !== undefined && badge(found.healthy ? "healthy" : "unhealthy")) : heading(task),
    found ? facts({
      ID: found.id, Framework: frameworkLink(found.framework_id, found.framework), Agent: agentLink(found.agent_id, found.hostname),
      Resources: quantities(found.resources), Launched: ago(status, found.launched),
      "Ran for": found.ended && duration(age(status, found.launched) - age(status, found.ended)),
      "Peak memory": found.peak_memory_bytes !== undefined && size(found.peak_memory_bytes / 2 ** 20),
      "CPU time": found.cpu_seconds !== undefined && `${number(found.cpu_seconds)} s`,
      Reason: found.reason, Message: found.message,
    }) : note("This task is not yours, or its record is no longer kept. Its log may still be stored."),
    panel("Log", h("div", { class: "buttons" },
      choices("stream", [["", "stdout"], ["stderr", "stderr"]]),
      h("a", { class: "button", href: `logs?${log}`, target: "_blank", title: `This page begins ${number(tailLines)} lines from the end` }, "Whole log")),
    h("task-log", { "data-key": log, "data-query": log })),
  ];
}

/** Each page by its name in the URL. */
export const pages = new Map(Object.entries({ "": overview, frameworks, framework, tasks, task, agents, lingering }));

/** @type {Page} */
export const noSuchPage = async () => () => [heading("No such page")];
