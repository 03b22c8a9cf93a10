// Building elements. A string is only ever added as a text node, so nothing that a hospital sent becomes markup.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const ICONS = {
  alert: "M8 2 1.5 13.5h13zM8 6.5v3.2M8 11.6v.1",
  tick: "m3 8.5 3.2 3.2L13 4.8",
  unknown: "M8 1.5a6.5 6.5 0 1 0 .01 0zM6.2 6.3a1.8 1.8 0 1 1 2.6 1.6c-.5.3-.8.6-.8 1.3M8 11.4v.1",
  breath: "M1.5 8h3l2-5 3 10 2-5h3",
  clock: "M8 1.5a6.5 6.5 0 1 0 .01 0zM8 4.5V8l2.5 1.5",
  up: "M8 13V3M4 7l4-4 4 4",
  down: "M8 3v10M4 9l4 4 4-4",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

export const chip = (kind, symbol, text) => h("span", { class: `chip ${kind}` }, symbol && icon(symbol), text);

// Makes `parent` hold exactly `wanted`, and moves as little as it can, so that focus and presses survive.
export function arrange(parent, wanted) {
  const keep = new Set(wanted);
  for (const child of [...parent.children]) if (!keep.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

let toastTimer;
export function toast(text) {
  Object.assign(byId("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 8000);
}
