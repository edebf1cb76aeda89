// Builds and updates the page. Every string becomes a text node or an attribute's value, never markup.

/** @typedef {Node | string | number | false | null | undefined} Part */
/** @typedef {Record<string, string | number | false | null | undefined>} Attributes */

/**
 * @param {string} spec A tag and its classes, as `span.pill.never`.
 * @param {Attributes} attributes A name that starts with `--` sets that CSS variable.
 * @param {...(Part | Part[])} children
 */
export function h(spec, attributes, ...children) {
  const [tag = "div", ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(String(child));
  }
  return element;
}

/**
 * Makes `shown` equal to `wanted` with few changes, so that focus, selection and scrolling stay.
 * @param {Node} shown
 * @param {Node} wanted
 */
export function morph(shown, wanted) {
  const fresh = [...wanted.childNodes];
  while (shown.childNodes.length > fresh.length) shown.lastChild?.remove();
  let old = shown.firstChild;
  for (const child of fresh) {
    const next = old?.nextSibling ?? null;
    if (!old) shown.appendChild(child);
    else if (old instanceof HTMLElement && child instanceof HTMLElement && old.tagName === child.tagName) update(old, child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
    old = next;
  }
}

/**
 * @param {HTMLElement} shown
 * @param {HTMLElement} wanted
 */
function update(shown, wanted) {
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) === value) continue;
    // The page's policy forbids setting the attribute.
    if (name === "style") shown.style.cssText = value;
    else shown.setAttribute(name, value);
  }
  morph(shown, wanted);
}

/**
 * @param {string} view
 * @param {Record<string, string | number | null | undefined>} query Empty ones are left out.
 */
export function link(view, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const encoded = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return `#/${view}${encoded && "?"}${encoded}`;
}
