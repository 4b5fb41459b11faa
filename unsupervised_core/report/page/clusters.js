// The list of clusters, and the evidence for their number.

const byName = new Intl.Collator("en", { numeric: true }).compare;

const typicalPreview = ({ typical }) =>
  hasThumbnails ? h("div.strip", typical.map((it) => picture(it))) : typical.slice(0, 1).map((item) => itemPreview(item, "line"));

const DETAIL_ITEMS = hasThumbnails ? 24 : 10;

/** A cluster's members, or those that match some words, a page at a time. */
function memberPages(cluster, words) {
  const [node, query] = [h("div"), { cluster: cluster.id, words, order: "typical" }];
  async function turn(start) {
    const found = await source.find(query, start, DETAIL_ITEMS);
    const part = words ? " that match" : found.total < cluster.size ? ": those in this page" : "";
    showKeepingFocus(node,
      h("h4", `Members${part}, ${growth.get(cluster.id) > 0 ? "new ones" : "typical"} first`),
      foundList(query, found, wideList, openDialog),
      pager(start, DETAIL_ITEMS, found.total, turn));
  }
  turn(0);
  return node;
}

function startClusters() {
  const [search, filter] = [byId("cluster-search"), byId("cluster-theme")];
  show(filter, h("option", { value: "" }, "All themes"), themes.map((it) => h("option", { value: it.id }, it.name)));
  const greatest = (key) => clusters.reduce((most, it) => Math.max(most, it[key]), 0) || 1;
  const gauge = (key) => {
    const max = greatest(key);
    return { kind: "gauge.wide", cell: (it) => h("meter", { value: it[key], max, tint: key === "size" ? colourOf(it.id) : MUTED, "aria-hidden": "true" }) };
  };
  const gain = (it) => growth.get(it.id) ?? 0;
  let hits = new Map(); // of the search, by cluster
  const hitsIn = (it) => hits.get(it.id) ?? 0;
  const matches = { title: "Matches", kind: "figure", order: (a, b) => hitsIn(a) - hitsIn(b), descending: true, cell: (it) => number(hitsIn(it)) };
  const usual = [
    { title: "Cluster", kind: "name", order: (a, b) => byName(a.name, b.name) },
    { title: "Size", kind: "figure", order: (a, b) => a.size - b.size, descending: true, cell: (it) => number(it.size) },
    gauge("size"),
    changes.length > 0 &&
      { title: "Change", kind: "figure.wide", order: (a, b) => gain(a) - gain(b), descending: true, cell: (it) => signed(gain(it)) },
    hasLabels &&
      { title: "Labels", kind: "figure.wide", order: (a, b) => a.labels - b.labels, cell: (it) => (it.labels ? number(it.labels) : h("span.bad", "none")) },
    { title: "Spread", kind: "figure", order: (a, b) => a.spread - b.spread, cell: (it) => formatFloat(it.spread) },
    gauge("spread"),
    { title: hasThumbnails ? "Typical members" : "Typical member", kind: "wide", cell: typicalPreview },
  ].filter(Boolean);
  let [columns, sorted, descending, named] = [usual, usual[1], true, new Set()];

  function heading(column) {
    if (!column.order) return h(`th.${column.kind}`, column.title);
    function onclick() {
      [sorted, descending] = [column, sorted === column ? !descending : Boolean(column.descending)];
      list();
      document.querySelector("#cluster-list [aria-sort] button").focus();
    }
    const sort = sorted === column && (descending ? "descending" : "ascending");
    return h(`th.${column.kind}`, { "aria-sort": sort }, h("button", { onclick }, column.title));
  }

  const details = (it) =>
    h(items.cells ? "div.details.stacked" : "div.details",
      memberPages(it, hitsIn(it) ? view.find : undefined),
      borderlineView(it, wideList, openDialog),
      h("div",
        themes.length > 0 && [h("h4", "Theme"), h("div.in-full", themeLink(themeByCluster.get(it.id)))],
        profileView(it),
        trendView(it),
        nearestView(it),
        h("button.quiet", { onclick: () => reveal({ cluster: it.id }) }, "Show on the map")));
  const row = (it) =>
    expandableRow([tag(it.id, true), newsBadge(it.id)], columns.slice(1).map(({ kind, cell }) => h(`td.${kind}`, cell(it))), () => details(it));

  function list() {
    const among = filter.value ? themeById.get(Number(filter.value)).clusters : clusters;
    const found = among.filter((it) => columns === usual || named.has(it) || hitsIn(it) > 0);
    found.sort((a, b) => (descending ? -1 : 1) * sorted.order(a, b));
    const table = (some) => h("table", h("thead", h("tr", columns.map(heading))), h("tbody", some.map(row)));
    show(byId("cluster-list"), found.length ? paged(found, 15, table) : h("p.empty", "No cluster matches."));
  }

  const tally = latestOnly(async (words) => (words ? source.tally(words) : new Map()));
  onView(["find"], async () => {
    const words = view.find?.trim();
    if (search.value !== (view.find ?? "")) search.value = view.find ?? "";
    hits = await tally(words);
    named = new Set(words && matching(clusters, words, (it) => `${it.name} #${it.id}`));
    columns = words ? usual.map((it) => (it.title === "Spread" ? { ...it, kind: "figure.wide" } : it)).toSpliced(1, 0, matches) : usual;
    [sorted, descending] = [columns[1], true];
    list();
  });
  search.addEventListener("input", () => change({ find: search.value }, { replace: true }));
  filter.addEventListener("input", list);
}

function startTrials() {
  const [counts, scores] = [0, 1].map((at) => data.trials.map((it) => it[at]));
  lineChart(byId("trials"), {
    about: "The score of each number of clusters",
    xs: counts.map(Math.log),
    labels: counts.map(number),
    series: [{ name: "Score", values: scores }],
    levels: ticks(Math.min(0, ...scores), Math.max(...scores)),
    marked: counts.indexOf(data.chosen),
  });
}
