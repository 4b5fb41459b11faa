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

/** A test for texts that hold every word of the query, in any case. */
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (lowered) => words.every((word) => lowered.includes(word));
}

/** A long list, `size` values at a time. */
function paged(values, size, render) {
  const node = h("div");
  function turn(start, focused) {
    const end = Math.min(start + size, values.length);
    const button = (label, to, off) =>
      h("button.quiet", { disabled: off, onclick: () => turn(to, label) }, label);
    const buttons = [button("Previous", start - size, start === 0), button("Next", end, end === values.length)];
    const place = `${number(start + 1)}–${number(end)} of ${number(values.length)}`;
    show(node, render(values.slice(start, end)), values.length > size && h("div.pager", h("span", place), buttons));
    const usable = buttons.filter((it) => !it.disabled);
    if (focused) (usable.find((it) => it.textContent === focused) ?? usable[0]).focus();
  }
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

/** Buttons of which one is pressed, by their labels. The first is chosen at once. */
function choices(node, options, choose) {
  const buttons = options.map((option, at) => h("button", { onclick: () => press(at) }, option.label));
  function press(chosen) {
    buttons.forEach((it, at) => it.setAttribute("aria-pressed", at === chosen));
    choose(options[chosen]);
  }
  node.append(...buttons);
  press(0);
  return new Map(options.map((it, at) => [it.label, buttons[at]]));
}
