// Building elements, and bringing the page up to date with them. A string is only ever text.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | false | undefined>} Attributes
 */

/**
 * @param {string} selector
 * @returns {HTMLElement}
 */
export function find(selector) {
  return findAs(HTMLElement, selector);
}

/**
 * @template {Element} T
 * @param {new () => T} type
 * @param {string} selector
 * @returns {T}
 */
export function findAs(type, selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) {
    throw new Error(`the page has no ${selector}`);
  }
  return element;
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) {
      element.setAttribute(name, String(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => {
    if (typeof child === "string") {
      return new Text(child);
    }
    return child || [];
  });
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes `parent` hold `children`, and changes only what differs. So focus, a selection and what
 * is being typed all stay. An element with a `data-key` keeps its identity when a list is reordered.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  patchChildren(parent, nodes(children));
  // The row that had the focus has left its list. The keyboard goes on from the same panel.
  if (hadFocus && !parent.contains(document.activeElement)) {
    parent.closest("section")?.focus({ preventScroll: true });
  }
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const alike = spare.get(identity(node)) ?? [];
    alike.push(node);
    spare.set(identity(node), alike);
  }
  const kept = wanted.map((model) => {
    const old = spare.get(identity(model))?.shift();
    return old ? patch(old, model) : model;
  });
  for (const node of [...spare.values()].flat()) {
    node.remove();
  }
  // A node that is moved loses the focus, so the others are moved around it.
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next || node.contains(document.activeElement)) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

/**
 * @param {Node} old
 * @param {Node} model
 */
function patch(old, model) {
  if (old instanceof Element && model instanceof Element) {
    // The reader, not the model, opens a `details`.
    for (const name of old.getAttributeNames().filter((it) => it !== "open" && !model.hasAttribute(it))) {
      old.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) {
      if (old.getAttribute(name) !== value) {
        old.setAttribute(name, value);
      }
    }
    patchChildren(old, [...model.childNodes]);
  } else if (old.textContent !== model.textContent) {
    old.textContent = model.textContent;
  }
  return old;
}

/**
 * Calls `act` with the attribute's value when a button that has it is pressed, now or later.
 * @param {Element} within
 * @param {string} attribute
 * @param {(value: string) => void} act
 */
export function onPress(within, attribute, act) {
  within.addEventListener("click", ({ target }) => {
    const button = target instanceof Element ? target.closest(`[${attribute}]`) : null;
    if (button) {
      act(button.getAttribute(attribute) ?? "");
    }
  });
}
