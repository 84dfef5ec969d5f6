// One table for each list of a status.

/** @import { Snapshot } from "./api.js" */
/** @import { Task, Teardown } from "../report.js" */

import { age, secondsSince } from "./api.js";
import { h } from "./dom.js";
import { counted, duration, number, quantities, words } from "./format.js";
import { href } from "./route.js";
import { teardownButton } from "./teardown.js";
import { agentLink, badge, frameworkLink, gauge, table } from "./widgets.js";

const agentsNamed = 3;

/** @type {(status: Snapshot, time: string) => Element} */
export const ago = (status, time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, `${duration(age(status, time))} ago`);

/** @type {(main: Element | string, detail: string) => Element} */
const withDetail = (main, detail) => h("div", {}, main, detail && h("div", { class: "detail", title: detail }, detail));

/** @param {Task} task */
function outcome(task) {
  const text = task.message || words(task.reason ?? "");
  return h("div", { class: "outcome", title: [task.reason, task.message].filter(Boolean).join(": ") }, text);
}

/** @type {(status: Snapshot, empty: string) => Element} */
export const taskTable = (status, empty) => table(status.tasks, (task) => task.run, {
  Task: (task) => withDetail(
    h("a", { href: href("task", { framework: task.framework_id, task: task.id, run: task.run }) }, task.name || task.id),
    task.name && task.name !== task.id ? task.id : ""),
  State: (task) => h("div", {}, badge(task.state), !task.ended && task.healthy === false && badge("unhealthy")),
  Reason: outcome,
  Framework: (task) => frameworkLink(task.framework_id, task.framework),
  Agent: (task) => agentLink(task.agent_id, task.hostname),
  Resources: (task) => quantities(task.resources),
  Launched: (task) => ago(status, task.launched),
}, empty);

/** @type {(status: Snapshot, empty: string) => Element} */
export const frameworkTable = (status, empty) => table(status.frameworks, (framework) => framework.id, {
  Framework: (framework) => frameworkLink(framework.id, framework.name),
  State: (framework) => badge(framework.state),
  Roles: (framework) => framework.roles.join(", "),
  Tasks: (framework) => number(framework.tasks),
  "In use": (framework) => quantities(framework.used),
  Subscribed: (framework) => ago(status, framework.registered),
}, empty);

/** @type {(status: Snapshot, empty: string) => Element} */
export const agentTable = (status, empty) => table(status.agents, (agent) => agent.id, {
  Agent: (agent) => withDetail(h("a", { href: href("tasks", { agent: agent.id }), title: agent.id }, agent.hostname), agent.address),
  State: (agent) => badge(agent.state),
  Tasks: (agent) => number(agent.tasks),
  CPUs: (agent) => gauge("cpus", agent.used.cpus, agent.total.cpus),
  Memory: (agent) => gauge("mem", agent.used.mem, agent.total.mem),
  Disk: (agent) => gauge("disk", agent.used.disk, agent.total.disk),
  Version: (agent) => agent.version,
  Warnings: (agent) => h("div", { class: "wrap warn" }, ...(agent.warnings ?? []).map((warning) => h("div", {}, warning))),
}, empty);

/** @param {Snapshot} status */
export const masterTable = (status) => table(status.masters, (master) => master.address, {
  Address: (master) => withDetail(master.address, master.problem ?? ""),
  State: (master) => badge(master.state),
}, "");

/** @type {(status: Snapshot, app: Teardown) => Element} */
function countdown(status, app) {
  const left = app.hard_stop_in_seconds - secondsSince(status);
  return h("strong", { class: left > 0 ? "warn" : "bad", role: "timer" }, left > 0 ? `in ${duration(Math.ceil(left))}` : "due");
}

/** @param {Teardown} app */
const holdings = (app) => h("div", {},
  ...app.left.slice(0, agentsNamed).map((left) =>
    h("div", { "data-key": left.agent_id }, agentLink(left.agent_id, left.hostname), `: ${left.phase}, ${counted(left.tasks, "task")}`)),
  app.left.length > agentsNamed && `and ${counted(app.left.length - agentsNamed, "other agent")}`);

/** @param {Snapshot} status */
export const lingeringTable = (status) => table(status.lingering, (app) => app.framework_id, {
  Framework: (app) => frameworkLink(app.framework_id, app.name),
  "Hard stop": (app) => countdown(status, app),
  Left: holdings,
  Cause: (app) => words(app.cause ?? ""),
  Action: (app) => app.hard_stop_in_seconds > 0 && teardownButton(app.framework_id, app.name, true),
}, "Nothing is left of any finished framework.");

/** @param {Snapshot} status */
export const hardStopTable = (status) => table(status.hard_stops, (stop) => `${stop.framework_id} ${stop.agent_id}`, {
  When: (stop) => ago(status, stop.time),
  Framework: (stop) => frameworkLink(stop.framework_id, stop.name),
  Agent: (stop) => agentLink(stop.agent_id, stop.hostname),
  Was: (stop) => `${stop.phase}, ${counted(stop.tasks, "task")}`,
  Why: (stop) => h("div", { class: "wrap" }, stop.why),
}, "No framework has needed a hard stop.");
