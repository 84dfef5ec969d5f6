"use strict";

/** As much of a browser's XMLHttpRequest as @dcos/mesos-client uses. Its response grows as the body arrives. */
module.exports = class XMLHttpRequest extends EventTarget {
  status = 0;
  statusText = "";
  response = "";
  #method = "";
  #url = "";
  #headers = new Headers();
  #aborter = new AbortController();

  /**
   * @param {string} method
   * @param {string} url
   */
  open(method, url) {
    this.#method = method;
    this.#url = url;
  }

  /**
   * @param {string} name
   * @param {string} value
   */
  setRequestHeader(name, value) {
    this.#headers.append(name, value);
  }

  /** @param {string} body */
  send(body) {
    this.#exchange(body).then(
      () => this.dispatchEvent(new Event("load")),
      () => this.dispatchEvent(new Event(this.#aborter.signal.aborted ? "abort" : "error")),
    );
  }

  abort() {
    this.#aborter.abort();
  }

  /** @param {string} body */
  async #exchange(body) {
    const answer = await fetch(this.#url, { method: this.#method, headers: this.#headers, body, signal: this.#aborter.signal });
    this.status = answer.status;
    this.statusText = answer.statusText;
    for await (const text of answer.body?.pipeThrough(new TextDecoderStream()) ?? []) {
      this.response += text;
      this.dispatchEvent(new Event("progress"));
    }
  }
};
