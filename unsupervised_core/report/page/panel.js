// The panel beside the map: all themes or clusters, one theme, one cluster, one item, or what a search finds.

function startMap() {
  const [panel, search] = [byId("panel"), byId("map-search")];
  const mapView = new MapView((item) => (item === null ? openOverview() : openItem(item)));
  let words; // of each item on the map, once somebody searches
  const onMap = (test) => range(mapped).filter(test);

  function present(...children) {
    const hadFocus = panel.contains(document.activeElement);
    show(panel, children);
    panel.scrollTop = 0;
    if (hadFocus) panel.focus({ preventScroll: true });
  }

  const listsClasses = () => mapView.colouring.byClass && classes.length > 0;
  const listsThemes = () => themes.length > 0 && mapView.colouring !== BY_CLUSTER;
  const back = (then) =>
    h("button.back", { onclick: () => (openOverview(), then?.()) },
      search.value.trim() ? "← Search results" : `← All ${listsClasses() ? "labels" : listsThemes() ? "themes" : "clusters"}`);

  function openOverview() {
    if (search.value.trim()) openSearch();
    else if (listsClasses()) openClasses();
    else if (listsThemes()) openThemes();
    else openClusters();
  }

  const clusterList = (listed) => paged(listed, 100, (some) => clusterEntries(some, openCluster));

  function openThemes() {
    const entry = (it) =>
      h("button.item.entry", { onclick: () => openTheme(it.id) }, h("span.in-full", themeTag(it)), h("span.meta", number(it.size)));
    mapView.highlight(null, null);
    present(h("h4", "Themes, largest first"), paged(themes, 100, (some) => h("div.list", some.map(entry))));
  }

  function openTheme(id) {
    const theme = themeById.get(id);
    const members = onMap((item) => themeOf(item) === theme);
    mapView.highlight(members, null);
    mapView.enclose(members);
    present(
      back(() => mapView.camera.fit()),
      h("h3.in-full", themeTag(theme)),
      h("p.faint", themeFacts(theme)),
      h("h4", "Its clusters, largest first"),
      clusterList(theme.clusters));
  }

  function openClusters() {
    mapView.highlight(null, null);
    present(h("h4", "Clusters, largest first"), clusterList(clusters));
  }

  function openClasses() {
    const entry = ({ value, given, predicted }) =>
      h("button.item.entry", { onclick: () => openClass(value) },
        h("span.in-full", labelTag(value)), h("span.meta", number(given) + (labels.predicted ? ` + ${number(predicted)}` : "")));
    mapView.highlight(null, null);
    present(
      h("h4", labels.predicted ? "Labels: given + predicted" : "Labels, commonest first"),
      paged(commonClasses, 100, (some) => h("div.list", some.map(entry))));
  }

  function openClass(value) {
    const { given, predicted } = classes[value];
    const members = onMap((item) => labels.value[item] === value);
    const doubtful = members.filter(isPredicted).sort((a, b) => labels.confidence[a] - labels.confidence[b]);
    const list = (title, entries) => entries.length > 0 && [h("h4", title), paged(entries, 10, (some) => itemList(some, goToItem))];
    mapView.highlight(members, null);
    mapView.camera.fit();
    present(
      back(),
      h("h3.in-full", labelTag(value)),
      h("p.faint", `${number(given)} given, ${number(predicted)} predicted`),
      list(mapped < data.total ? "Given, on the map" : "Given", members.filter(isGiven).map((item) => [item])),
      list("Predicted, least sure first", doubtful.map((item) => [item, percent(labels.confidence[item])])));
  }

  function openSearch() {
    words ??= range(mapped).map((item) => `${searchTextOf(item)} ${isLabelled(item) ? formatLabel(labels.value[item]) : ""}`.toLowerCase());
    const [matches, id] = [matcher(search.value), search.value.trim()];
    const found = onMap((item) => items.id[item] === id || matches(words[item]));
    const entry = (item) => [item, tag(items.cluster[item])];
    mapView.highlight(found, null);
    present(
      h("h4", { role: "status" }, `${counted(found.length, noun)} found on the map`),
      paged(found, 30, (some) => itemList(some.map(entry), goToItem)));
  }

  function openCluster(id) {
    const cluster = clusterById.get(id);
    mapView.highlight(onMap((item) => items.cluster[item] === id), null);
    mapView.camera.fit();
    present(
      back(),
      h("p.meta.in-full", themeLink(themeByCluster.get(id))),
      h("h3.in-full", tag(id, true)),
      h("p.faint", `${counted(cluster.size, noun)}, spread ${formatFloat(cluster.spread)}`, hasLabels && `, ${counted(cluster.labels, "label")} given`),
      newsOf.has(id) && h("p", newsBadge(id), ` ${newsOf.get(id).text}`),
      profileView(cluster),
      trendView(cluster),
      memberViews(cluster, itemList, goToItem),
      nearestView(cluster));
  }

  function openUnlabelled() {
    colourings.get("Cluster").click();
    mapView.highlight(onMap((item) => clusterById.get(items.cluster[item])?.labels === 0), null);
    mapView.camera.fit();
    present(back(), h("h4", "Clusters without a label, largest first"), clusterList(unlabelledClusters));
  }

  function openItem(item) {
    mapView.highlight(mapView.chosen, item < mapped ? item : null);
    present(back(), itemView(item, goToItem));
  }

  function goToItem(item) {
    openItem(item);
    if (item < mapped) mapView.centre(item);
  }

  const reveal = (open) => ({ detail }) => {
    byId("item-dialog").close();
    open(detail);
    byId("map").scrollIntoView({ block: "nearest" });
    panel.focus({ preventScroll: true });
  };
  document.addEventListener("cluster", reveal(openCluster));
  document.addEventListener("item", reveal(goToItem));
  document.addEventListener("unlabelled", reveal(openUnlabelled));
  document.addEventListener("theme", reveal(openTheme));
  document.addEventListener("scheme", () => mapView.repaint());
  search.addEventListener("input", openOverview);
  byId("map").addEventListener("keydown", (event) => event.key === "Escape" && openOverview());
  const colourings = choices(byId("colourings"), COLOURINGS, (colouring) => {
    mapView.colourBy(colouring);
    if (mapView.chosen === null && mapView.scene.selected === null) openOverview();
  });
}
