// Teardown, behind a confirmation.

import { explain, tearDown } from "./api.js";
import { byId, h, visible } from "./dom.js";

/** @type {(id: string, name: string, force: boolean) => Element} */
export const teardownButton = (id, name, force) =>
  h("button", { type: "button", class: "danger", "data-teardown": id, "data-name": name, "data-force": force }, force ? "Stop now…" : "Tear down…");

/**
 * Makes every teardown button open the dialog.
 * @param {() => void} done is called once a quorum has the teardown
 */
export function handleTeardowns(done) {
  const dialog = byId("teardown", HTMLDialogElement);
  const force = byId("teardown-force", HTMLInputElement);
  const problem = byId("teardown-problem", HTMLElement);
  let id = "";

  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLElement) || target.dataset.teardown === undefined) return;
    id = target.dataset.teardown;
    byId("teardown-title", HTMLElement).textContent = `Tear down ${visible(target.dataset.name || id)}?`;
    byId("teardown-id", HTMLElement).textContent = visible(id);
    force.checked = "force" in target.dataset;
    problem.textContent = "";
    dialog.showModal();
  });
  byId("teardown-cancel", HTMLButtonElement).addEventListener("click", () => dialog.close());
  byId("teardown-confirm", HTMLButtonElement).addEventListener("click", async () => {
    try {
      await tearDown(id, force.checked);
      dialog.close();
      done();
    } catch (error) {
      problem.textContent = visible(explain(error));
    }
  });
}
