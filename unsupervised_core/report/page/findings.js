// Duplicates, outliers, defects, the least familiar new items, and rejects.

/** Cards for the items with the highest scores. */
function ranked(node, about, scores, count, among) {
  const best = range(scores.length).filter(among).sort((a, b) => scores[b] - scores[a]).slice(0, count);
  const entry = (item) => [item, h("b", formatFloat(scores[item])), tag(items.cluster[item])];
  show(node, paged(best, hasThumbnails ? 24 : 12, (some) => itemCards(some.map(entry), openDialog, `${about} and cluster`)));
}

const startOutliers = () => ranked(byId("outlier-list"), "Score", items.outlier, data.shown.outliers, (it) => !isNaN(items.outlier[it]));
const startNovel = () => ranked(byId("novel"), "Distance", items.distance, data.shown.novel, isNew);

function startDuplicates() {
  const member = ({ item, kind, distance }) => [
    item,
    kind === "kept" ? h("b.good", "keep") : kind === "exact" ? "exact copy" : `near, ${formatFloat(distance)}`,
    h("bdi.line", data.ids === "content" ? sourceRowOf(item) : items.id[item]),
  ];
  const group = ({ size, members }) =>
    h("div.group",
      h("p.meta", members.length < size ? `${members.length} of ${counted(size, noun)}` : counted(size, noun)),
      itemCards(members.map(member), openDialog));
  const groups = (some) => h(hasThumbnails ? "div.groups.of-pictures" : "div.groups", some.map(group));
  show(byId("duplicate-list"), paged(data.duplicates, hasThumbnails ? 8 : 5, groups));
}

function startDefects() {
  for (const node of document.querySelectorAll("[data-defect]")) {
    const found = range(items.defects.length).filter((it) => items.defects[it].includes(node.dataset.defect));
    const entries = found.slice(-data.shown.defective).map((item) => [item, tag(items.cluster[item])]);
    show(node, itemCards(entries, openDialog));
  }
}

function startRejects() {
  const place = ({ source, row, id }) =>
    h("tr", h("td", h("bdi", source)), h("td.figure", row != null && `row ${number(row)}`), h("td.name", h("bdi.faint", id)));
  const row = ({ reason, count, rows }) =>
    expandableRow(h("span.text", reason), h("td.figure", number(count)), () => h("table.places", h("tbody", rows.map(place))));
  const head = () => h("thead", h("tr", h("th", "Reason"), h("th.figure", "Rows")));
  show(byId("reject-list"), paged(data.rejects, 10, (some) => h("table", head(), h("tbody", some.map(row)))));
}
