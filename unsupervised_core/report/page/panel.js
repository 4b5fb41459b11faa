// The panel beside the map: all themes, clusters or labels, the items of a selection, or one item.

const PAGE_ITEMS = 24;
const SELECTION = ["theme", "cluster", "label", "q", "by", "like", "area", "all", "unlabelled", "filters"];
const PROFILE_ROWS = 3; // More would push the members out of sight.
const SHOWN_NAMES = 3; // labels or clusters that a search finds by their names

const pageNumber = () => Math.max(1, parseInt(view.page) || 1);
const openItem = (item) => change({ item: items.key[item] });
const backButton = (text, onclick) => h("button.back", { onclick }, `← ${text}`);
const goUp = (how) => (view.item ? change({ item: null }, how) : select({}, how));

/** A list of groups, whose page is in the address. */
function groupPages(groups, render) {
  const start = (pageNumber() - 1) * 100;
  return [render(groups.slice(start, start + 100)), pager(start, 100, groups.length, (to) => change({ page: to / 100 + 1 }))];
}

const clusterList = (listed) => groupPages(listed, (some) => clusterEntries(some, (cluster) => select({ cluster })));

const groupEntry = (selection, name, figures) =>
  h("button.item.entry", { onclick: () => select(selection) }, h("span.in-full", name), h("span.meta", figures));

function overviewOf(colouring) {
  if (colouring.byClass && classes.length > 0) {
    const entry = (it) => groupEntry({ label: it.name }, labelTag(it.value), number(it.given) + (labels.predicted ? ` + ${number(it.predicted)}` : ""));
    const title = labels.predicted ? "Labels: given + predicted" : "Labels, commonest first";
    return { noun: "labels", title, list: () => groupPages(commonClasses, (some) => h("div.list", some.map(entry))) };
  }
  if (themes.length > 0 && colouring !== BY_CLUSTER) {
    const entry = (it) => groupEntry({ theme: it.id }, themeTag(it), number(it.size));
    return { noun: "themes", title: "Themes, largest first", list: () => groupPages(themes, (some) => h("div.list", some.map(entry))) };
  }
  return { noun: "clusters", title: "Clusters, largest first", list: () => clusterList(clusters) };
}

/** Labels and clusters whose names match are offered beside the items, and never mixed with them. */
function namesFound(words) {
  const links = (title, found, link) =>
    found.length > 0 && h("div.tags.named.in-full", h("span.meta", title), found.slice(0, SHOWN_NAMES).map(link));
  const labelLink = (it) => h("button.tag", { onclick: () => select({ label: it.name }) }, labelTag(it.value));
  return [
    links("Labels", matching(commonClasses, words, (it) => it.name), labelLink),
    links("Clusters", matching(clusters, words, (it) => it.name), (it) => clusterLink(it.id)),
  ];
}

/** What stands `above` and `below` a selection's items, and the `size` that it has in the store. */
function aboutSelection(query, found) {
  const [cluster, theme] = [clusterById.get(query.cluster), themeById.get(query.theme)];
  const heading = (title, facts) => [h("h3.in-full", title), facts && h("p.faint", facts), source.selectionActions(query, found)];
  if (cluster) {
    const { id, size, spread } = cluster;
    const facts = [`${counted(size, noun)}, spread ${formatFloat(spread)}`, hasLabels && `, ${counted(cluster.labels, "label")} given`];
    const news = newsOf.has(id) && h("p.news", newsBadge(id), ` ${newsOf.get(id).text}`);
    const theme = h("p.meta.in-full", themeLink(themeByCluster.get(id)));
    return {
      size,
      above: [theme, heading(tag(id, true), facts), news, cluster.profile.length > 0 && profileView(cluster, PROFILE_ROWS)],
      below: [trendView(cluster), borderlineView(cluster, itemList, openItem), nearestView(cluster)],
    };
  }
  if (theme) {
    const list = paged(theme.clusters, 100, (some) => clusterEntries(some, (cluster) => select({ cluster })));
    return { size: theme.size, above: [heading(themeTag(theme), themeFacts(theme)), h("h4", "Its clusters, largest first"), list] };
  }
  const named = classes.find((it) => it.name === query.label);
  if (named) return { above: heading(labelTag(named.value), `${number(named.given)} given, ${number(named.predicted)} predicted`) };
  if (query.words) return { above: [heading("Search by words"), namesFound(query.words)] };
  if (query.meaning) return { above: heading("Search by meaning") };
  if (query.like !== undefined) return { above: [heading("More like this"), found.like != null && itemList([[found.like]], openItem)] };
  if (query.keys) return { above: heading("Selected on the map", mapped < data.total && "The map holds only a sample.") };
  if (query.cluster !== undefined || query.theme !== undefined) return { above: heading("This group no longer exists") };
  return { above: heading(query.label ?? (query.filters ? `Filtered ${noun}s` : `All ${noun}s`)) };
}

function selectionView(query, found) {
  const { size, above, below } = aboutSelection(query, found);
  const isNarrowed = query.words || query.meaning || query.filters;
  const count = counted(found.total, noun) + (isNarrowed ? " found" : "");
  const status = found.distances ? `The ${number(found.total)} nearest, by distance` : source.isWhole ? count : `${count}${size && !isNarrowed ? ` of ${number(size)}` : ""} in this page`;
  const orders = Object.entries(ORDERS).filter(([name]) => name !== "unsure" || labels.predicted > 0 || name === query.order);
  const order = h("select", { "aria-label": "Order", onchange: ({ target }) => change({ order: target.value, page: null }) },
    orders.map(([value, { title }]) => h("option", { value, selected: value === query.order }, title)));
  const start = (pageNumber() - 1) * PAGE_ITEMS;
  return [
    above,
    h("div.found", h("h4", { role: "status" }, status), !found.distances && found.total > 1 && order),
    found.items.length > 0 && foundList(query, found, view.layout === "list" ? wideList : itemList, openItem),
    pager(start, PAGE_ITEMS, found.total, (to) => change({ page: to / PAGE_ITEMS + 1 })),
    below,
  ];
}

function startMap() {
  const [panel, search] = [byId("panel"), byId("map-search")];
  const mapView = new MapView({
    picked(item) {
      if (item === null) goUp({ still: true });
      else (mapView.chosen?.has(item) ? change : select)({ item: items.key[item] }, { still: true });
    },
    enclosed: (area) => select({ area }, { still: true }),
  });
  const pressColouring = choices(byId("colourings"), COLOURINGS.map((it) => it.label), (colour) => change({ colour }, { replace: true }));
  const pressLayout = choices(byId("layouts"), ["Map", "List"], (it) => change({ layout: it === "List" ? "list" : null }, { replace: true }));
  const scrolls = new Map(); // of the panel, by what it showed
  let shown = {}; // the view that the panel shows, which lags while the source is asked

  function moveMap(query, found, opened) {
    const has = (names) => names.some((it) => shown[it] !== view[it]);
    if (opened && opened.item < mapped && has(["item"])) mapView.centre(opened.item);
    else if (!opened && has([...SELECTION, "item"])) {
      const isScattered = !found || query.cluster !== undefined || query.label !== undefined;
      mapView.enclose(isScattered ? [] : found.onMap);
    }
  }

  function present(children) {
    const placeOf = (it) => JSON.stringify(partOf(it, [...SELECTION, "order", "page", "item"]));
    const isTurn = placeOf({ ...shown, page: 0, order: 0 }) === placeOf({ ...view, page: 0, order: 0 });
    scrolls.set(placeOf(shown), panel.scrollTop);
    showKeepingFocus(panel, children);
    panel.scrollTop = scrolls.get(placeOf(view)) ?? (isTurn && view.page ? (panel.querySelector(".found")?.offsetTop ?? 0) : 0);
    shown = view;
  }

  const load = latestOnly((query) => Promise.all([
    query && source.find(query, (pageNumber() - 1) * PAGE_ITEMS, PAGE_ITEMS),
    view.item && source.item(Number(view.item)),
    COLOURINGS.find((it) => it.label === view.colour) ?? (view.colour && source.colouring(view.colour)),
  ]));

  async function render({ still }) {
    if (search.value !== (view.q ?? "")) search.value = view.q ?? "";
    byId("map").classList.toggle("listing", view.layout === "list");
    pressLayout(view.layout === "list" ? "List" : "Map");
    if (view.screen) return;
    const query = currentQuery();
    const up = () => backButton(`All ${overviewOf(mapView.colouring).noun}`, () => select({ filters: null }));
    let found, opened, colouring;
    panel.setAttribute("aria-busy", true);
    try {
      [found, opened, colouring] = await load(query);
    } catch (error) {
      return present([up(), h("p.empty", { role: "alert" }, error.message)]);
    } finally {
      panel.removeAttribute("aria-busy");
    }
    const members = view.unlabelled ? range(mapped).filter((it) => clusterById.get(items.cluster[it])?.labels === 0) : found?.onMap;
    const isOutside = opened && opened.item < mapped && !members?.includes(opened.item);
    mapView.display(colouring || COLOURINGS[0], isOutside ? null : members, opened && opened.item < mapped ? opened.item : null);
    pressColouring(mapView.colouring.label);
    if (!still) moveMap(query, found, opened);
    if (view.item) present([query ? backButton("Back to the list", () => goUp()) : up(), itemView(opened, openItem)]);
    else if (view.unlabelled) present([up(), h("h4", "Clusters without a label, largest first"), clusterList(unlabelledClusters)]);
    else if (query) present([up(), selectionView(query, found)]);
    else {
      const { title, list } = overviewOf(mapView.colouring);
      present([h("div.found", h("h4", title), h("button.back", { onclick: () => select({ all: 1 }) }, `All ${noun}s`)), list()]);
    }
  }

  onView([...SELECTION, "order", "page", "item", "colour", "layout", "screen"], render);
  document.addEventListener("changed", () => render({ still: true }));
  document.addEventListener("scheme", () => mapView.repaint());
  search.addEventListener("input", () => select({ q: search.value }, { replace: Boolean(view.q) && !view.item && !view.page }));
  byId("map").addEventListener("keydown", (event) => event.key === "Escape" && goUp());
}
