// What to label or review next: clusters that lack a label, and labels that may be wrong.

function startUnlabelled() {
  const titles = [["name", "Cluster"], ["figure", "Size"], ["wide", hasThumbnails ? "Typical members" : "Typical member"]];
  const row = (it) =>
    h("tr", h("td.in-full", clusterLink(it.id)), h("td.figure", number(it.size)), h("td.wide", typicalPreview(it)));
  show(byId("unlabelled-list"), paged(unlabelledClusters, 8, (some) => titledTable(titles, some.map(row))));
  byId("unlabelled-map").addEventListener("click", () => reveal({ unlabelled: 1, colour: BY_CLUSTER.label }));
}

/** Each doubtful label stands beside the labelled neighbours that speak against it. */
function startSecondLook() {
  const line = (title, value) => h("span.tag", h("span.faint", title), labelTag(value));
  function doubt({ item, suggestion, votes, evidence }) {
    const others = evidence.flatMap((key) => itemByKey.get(key) ?? []);
    const claim = ofQuantities ? "Its nearest labelled neighbours" : `${votes} of its nearest labelled neighbours have the suggested label`;
    return h("div.doubt",
      h("div", itemList([[item]], openDialog), h("span.label-pair.in-full", line("Given", labels.value[item]), line("Suggested", suggestion))),
      others.length > 0 && h("div.evidence", h("h4", claim), itemList(others.map((it) => [it, ofQuantities && labelNote(it)]), openDialog)));
  }
  show(byId("second-look"), paged(records(labels.secondLook), 6, (some) => some.map(doubt)));
}
