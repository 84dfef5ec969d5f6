// <task-log data-query="…"> follows one stream of a task's output.

import { call, explain, Refusal } from "./api.js";
import { h, visible } from "./dom.js";

export const tailLines = 1000;
const keptCharacters = 200_000;
const drawMilliseconds = 100;
const retryMilliseconds = 2000;
// eslint-disable-next-line no-control-regex -- colour codes begin with the escape character
const colourCodes = /\x1b\[[0-9;]*m/g;

class TaskLog extends HTMLElement {
  #output = h("pre", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "The task's output" });
  #state = h("p", { class: "note", role: "status" });
  #text = "";
  #drawPending = false;
  #ended = false;
  #following = new AbortController();

  connectedCallback() {
    this.replaceChildren(this.#output, this.#state);
    document.addEventListener("visibilitychange", this.#restart);
    this.#restart();
  }

  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this.#restart);
    this.#following.abort();
  }

  // A browser has only six connections to a master, so a hidden tab gives its own up.
  #restart = () => {
    this.#following.abort();
    this.#following = new AbortController();
    if (!document.hidden && !this.#ended) void this.#follow(this.#following.signal);
  };

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    const query = { ...Object.fromEntries(new URLSearchParams(this.dataset.query)), follow: "true", tail: String(tailLines) };
    while (!signal.aborted) {
      try {
        await this.#read(await call("logs", query, { signal }));
        this.#ended = true;
        this.#state.textContent = this.#text ? "The task has ended." : "The task has ended, and wrote nothing here.";
        return;
      } catch (error) {
        if (signal.aborted) return;
        this.#state.textContent = visible(explain(error));
        if (error instanceof Refusal && error.status < 500) return;
        await new Promise((resume) => setTimeout(resume, retryMilliseconds));
      }
    }
  }

  /** @param {Response} response */
  async #read(response) {
    this.#text = "";
    this.#state.textContent = "Following…";
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
      this.#text = (this.#text + piece.value).slice(-keptCharacters);
      if (!this.#drawPending) setTimeout(() => this.#draw(), drawMilliseconds);
      this.#drawPending = true;
    }
  }

  #draw() {
    this.#drawPending = false;
    const output = this.#output;
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
    const text = visible(this.#text.replace(colourCodes, "").replace(/\r\n?/g, "\n"), "\n\t");
    // Appending keeps what the reader has selected.
    const shown = output.firstChild;
    if (shown instanceof Text && text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
    else output.textContent = text;
    if (atEnd) output.scrollTop = output.scrollHeight;
  }
}

customElements.define("task-log", TaskLog);
