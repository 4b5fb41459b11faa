// The panel beside the map: all clusters, one cluster, one item, or what a search finds.

function startMap() {
  const [panel, search] = [byId("panel"), byId("map-search")];
  const atlas = new Atlas((item) => (item === null ? home() : openItem(item)));
  let words; // of each item on the map, once somebody searches

  function present(...children) {
    const hadFocus = panel.contains(document.activeElement);
    show(panel, children);
    panel.scrollTop = 0;
    if (hadFocus) panel.focus({ preventScroll: true });
  }

  const back = () => h("button.back", { onclick: home }, search.value.trim() ? "← Search results" : "← All clusters");

  function home() {
    if (search.value.trim()) return openSearch();
    const entry = ({ id, size, typical }) =>
      h("button.item.entry", { onclick: () => openCluster(id) },
        h("span.tag.in-full", ofPictures && typical.slice(0, 1).map(picture), tagParts(id)), h("span.meta", number(size)));
    atlas.highlight(null, null);
    present(h("h4", "Clusters, largest first"), paged(clusters, 100, (some) => h("div.list", some.map(entry))));
  }

  function openSearch() {
    words ??= range(mapped).map((item) => wordsOf(item).toLowerCase());
    const matches = matcher(search.value);
    const found = range(mapped).filter((item) => matches(words[item]));
    const entry = (item) => [item, tag(items.cluster[item])];
    atlas.highlight(found, null);
    present(
      h("h4", { role: "status" }, `${counted(found.length, noun)} found on the map`),
      paged(found, 30, (some) => itemList(some.map(entry), goToItem)));
  }

  function openCluster(id) {
    const cluster = clusterById.get(id);
    atlas.highlight(range(mapped).filter((item) => items.cluster[item] === id), null);
    atlas.camera.fit();
    present(
      back(),
      h("h3.in-full", tag(id, true)),
      h("p.faint", `${counted(cluster.size, noun)}, spread ${figure(cluster.spread)}`),
      memberViews(cluster, itemList, goToItem),
      nearestView(cluster));
  }

  function openItem(item) {
    atlas.highlight(atlas.chosen, item < mapped ? item : null);
    present(back(), itemView(item, goToItem));
  }

  function goToItem(item) {
    openItem(item);
    if (item < mapped) atlas.centre(item);
  }

  const reveal = (open) => ({ detail }) => {
    byId("sheet").close();
    open(detail);
    byId("map").scrollIntoView({ block: "nearest" });
    panel.focus({ preventScroll: true });
  };
  document.addEventListener("cluster", reveal(openCluster));
  document.addEventListener("item", reveal(goToItem));
  document.addEventListener("theme", () => atlas.repaint());
  search.addEventListener("input", home);
  byId("map").addEventListener("keydown", (event) => event.key === "Escape" && home());
  home();
}
