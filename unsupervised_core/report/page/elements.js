// Build elements. Text only ever becomes a text node, so no item can turn into markup.

const byId = (id) => document.getElementById(id);

// Control characters, and those that reverse the direction of what follows.
const CONTROL_CHARACTERS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const escapeControls = (text) =>
  text.replace(CONTROL_CHARACTERS, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "tint") node.style.setProperty("--tint", value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) node.append(typeof child === "string" ? escapeControls(child) : child);
  }
  return node;
}

/** `h("span.faint", {title}, ...children)`; the attributes may be left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  return fill(node, children[0]?.constructor === Object ? children.shift() : {}, children);
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(node, ...children) {
  node.replaceChildren();
  fill(node, {}, children);
}

const number = new Intl.NumberFormat("en").format;
const rounded = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const formatFloat = (value) =>
  value === 0 ? "0" : Math.abs(value) < 1e-4 || value >= 1e7 ? value.toExponential(1) : rounded.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const signed = (value) =>
  value ? h(value > 0 ? "span.good" : "span.bad", (value > 0 ? "+" : "−") + number(Math.abs(value))) : "";
const facts = (pairs) =>
  h("dl", pairs.filter(Boolean).map(([name, value]) => [h("dt", h("bdi", name)), h("dd", h("bdi", value))]));
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const range = (length) => Array.from({ length }, (_, index) => index);

function grouped(values, keyOf) {
  const groups = new Map();
  for (const value of values) {
    const key = keyOf(value);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(value);
  }
  return groups;
}

/** Wrap an async function, so that a call which a later one has overtaken never returns. */
function latestOnly(load) {
  let latest = 0;
  return async (...values) => {
    const turn = ++latest;
    const [{ value, reason }] = await Promise.allSettled([load(...values)]);
    if (turn !== latest) await new Promise(() => {});
    if (reason) throw reason;
    return value;
  };
}

/** As `show`. If the focus was within, it goes to the same control, or else to the node. */
function showKeepingFocus(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement;
  show(node, children);
  if (!focused) return;
  const controls = [...node.querySelectorAll(focused.matches(".pager *") ? ".pager :enabled" : "select, .actions button")];
  const same = controls.find((it) => it.textContent === focused.textContent);
  (same ?? (focused.matches(".pager *") ? controls[0] : null) ?? node).focus({ preventScroll: true });
}

/** Previous and Next, where there is more than one page. `turn` gets the new page's start. */
function pager(start, size, total, turn) {
  const end = Math.min(start + size, total);
  const button = (label, to, disabled) => h("button.quiet", { disabled, onclick: () => turn(to) }, label);
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  return (total > size || start > 0) &&
    h("div.pager", start < total && h("span", `${number(start + 1)}–${number(end)} of ${number(total)}`),
      button("Previous", Math.min(start - size, last), start === 0), button("Next", end, end === total));
}

/** A long list, `size` values at a time. */
function paged(values, size, render) {
  const node = h("div");
  const turn = (start) => showKeepingFocus(node, render(values.slice(start, start + size)), pager(start, size, values.length, turn));
  turn(0);
  return node;
}

/** A table with a header. Each title is a CSS class and a text. */
const titledTable = (titles, rows) =>
  h("table", h("thead", h("tr", titles.map(([kind, title]) => h(`th.${kind}`, title)))), h("tbody", rows));

/** A table row whose first cell is a button that opens a second row. */
function expandableRow(label, cells, details) {
  const opener = h("button.opener", { "aria-expanded": "false" }, label);
  const row = h("tr.opens", { onclick: toggle }, h("td", opener), cells);
  function toggle() {
    const wasOpen = opener.getAttribute("aria-expanded") === "true";
    opener.setAttribute("aria-expanded", !wasOpen);
    if (wasOpen) row.nextSibling.remove();
    else row.after(h("tr", h("td", { colspan: [...row.cells].filter((it) => it.offsetWidth).length }, details())));
  }
  return row;
}

/** Add a button for each label. The function that is returned shows one of them as pressed. */
function choices(node, labels, choose) {
  const buttons = labels.map((label) => h("button", { onclick: () => choose(label) }, label));
  node.append(...buttons);
  return (pressed) => buttons.forEach((it, at) => it.setAttribute("aria-pressed", labels[at] === pressed));
}
