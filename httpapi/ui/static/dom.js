// Builds and updates the page. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

const acting = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
const shortEscapes = new Map([["\n", "\\n"], ["\r", "\\r"], ["\t", "\\t"]]);

/**
 * Spells out control characters and direction overrides, as the command line does.
 * @param {string} text
 * @param {string} keep the characters to leave as they are
 */
export function visible(text, keep = "") {
  return text.replace(acting, (character) => {
    if (keep.includes(character)) return character;
    const code = character.charCodeAt(0);
    const [prefix, digits] = code < 0x80 ? ["\\x", 2] : ["\\u", 4];
    return shortEscapes.get(character) ?? prefix + code.toString(16).padStart(digits, "0");
  });
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`The page has no ${type.name} called ${id}`);
  return element;
}

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Makes parent's children equal to fresh ones by changing only what differs, so that focus, selection and
 * scrolling survive an update. Nodes are paired by tag and data-key, in order.
 * @param {Element} parent
 * @param {Node[]} fresh
 */
export function patch(parent, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const unpaired = new Map();
  for (const node of parent.childNodes) unpaired.set(keyOf(node), [...(unpaired.get(keyOf(node)) ?? []), node]);
  const wanted = fresh.map((node) => {
    const old = unpaired.get(keyOf(node))?.shift();
    if (old) update(old, node);
    return old ?? node;
  });
  for (const node of [...unpaired.values()].flat()) node.remove();

  const focused = document.activeElement;
  wanted.forEach((node, index) => {
    const there = parent.childNodes[index];
    if (there !== node) parent.insertBefore(node, there ?? null);
  });
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // A custom element looks after its own children.
  if (!customElements.get(old.localName)) patch(old, [...fresh.childNodes]);
}
