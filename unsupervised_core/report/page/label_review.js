// What to label or review next: clusters that lack a label, and labels that may be wrong.

function startUnlabelled() {
  const titles = [["name", "Cluster"], ["figure", "Size"], ["wide", hasThumbnails ? "Typical members" : "Typical member"]];
  const row = (it) =>
    h("tr", h("td.in-full", clusterLink(it.id)), h("td.figure", number(it.size)), h("td.wide", typicalPreview(it)));
  show(byId("unlabelled-list"), paged(unlabelledClusters, 8, (some) => titledTable(titles, some.map(row))));
  byId("unlabelled-map").addEventListener("click", () => emit("unlabelled"));
}

function startSecondLook() {
  const line = (title, value) => h("span.tag", h("span.faint", title), labelTag(value));
  const entry = ({ item, suggestion }) =>
    [item, h("span.label-pair.in-full", line("Given", labels.value[item]), line("Suggested", suggestion))];
  const cards = (some) => itemCards(some.map(entry), openDialog, "Labels");
  show(byId("second-look"), paged(records(labels.secondLook), hasThumbnails ? 24 : 12, cards));
}
