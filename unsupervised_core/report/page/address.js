// The view is kept in the address's fragment, so Back and Forward retrace it and a link reopens it.
//
//   theme, cluster, label, q, like, area, all, unlabelled   what is selected
//   order, page, item                                       the place within the selection
//   colour, layout, filters, by, find                       settings, which outlast a selection
//   dialog, at                                              an item above the page, and a section

const SETTINGS = ["colour", "layout", "filters", "by", "find"];

const emit = (what, detail) => document.dispatchEvent(new CustomEvent(what, { detail }));
const viewOf = (fragment) => Object.fromEntries(new URLSearchParams(fragment.slice(1)));
const partOf = (whole, names) => Object.fromEntries(names.map((it) => [it, whole[it]]));

let view = viewOf(location.hash);

/** Call `render` now, and whenever one of these parts of the view changes. It gets `how` it changed. */
function onView(names, render) {
  let last = view;
  document.addEventListener("view", ({ detail }) => {
    const before = last;
    last = view;
    if (names.some((it) => before[it] !== view[it])) render(detail);
  });
  render({});
}

function arrive(fragment, how = {}) {
  view = viewOf(fragment);
  emit("view", how);
}
addEventListener("popstate", () => arrive(location.hash));

/** With `replace`, Back skips the view that is left. With `still`, the map does not move. */
function go(next, how = {}) {
  const fragment = `#${new URLSearchParams(Object.entries(next).filter(([, it]) => it != null && it !== ""))}`;
  try {
    if (fragment !== (location.hash || "#")) history[how.replace ? "replaceState" : "pushState"](null, "", fragment);
  } catch {} // A notebook's frame has no address of its own.
  arrive(fragment, how);
}

const change = (changes, how) => go({ ...view, ...changes }, how);

/** A new selection takes the place of the old one. */
const select = (selection, how) => go({ ...partOf(view, SETTINGS), ...selection }, how);

/** Select from elsewhere on the page, and bring the map into view. */
function reveal(selection) {
  select(selection);
  byId("map").scrollIntoView({ block: "nearest" });
  byId("panel").focus({ preventScroll: true });
}

function startSections() {
  for (const link of document.querySelectorAll('a[href^="#"]')) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      change({ at: link.hash.slice(1) });
      byId(view.at).scrollIntoView();
    });
  }
  if (view.at) byId(view.at)?.scrollIntoView();
}
