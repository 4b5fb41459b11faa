// Where labelling should go on: clusters that lack a label, and labels that may be wrong.

function startUnlabelled() {
  const titles = [["name", "Cluster"], ["figure", "Size"], ["wide", ofPictures ? "Typical members" : "Typical member"]];
  const row = (it) =>
    h("tr", h("td.in-full", clusterLink(it.id)), h("td.figure", number(it.size)), h("td.wide", typicalGlimpse(it)));
  show(byId("unlabelled-list"), paged(unlabelledClusters, 8, (some) => titledTable(titles, some.map(row))));
  byId("unlabelled-map").addEventListener("click", () => ask("unlabelled"));
}

function startSecondLook() {
  const line = (title, value) => h("span.tag", h("span.faint", title), labelTag(value));
  const entry = ({ item, suggestion }) =>
    [item, h("span.verdicts.in-full", line("Given", labels.value[item]), line("Suggested", suggestion))];
  const cards = (some) => itemCards(some.map(entry), openSheet, "Labels");
  show(byId("second-look"), paged(records(labels.secondLook), ofPictures ? 24 : 12, cards));
}
