// The themes, each with its largest clusters.

const CLUSTERS_ON_A_CARD = 4;

const shareOfAll = (size) => (size < 0.005 * data.total ? "under 1%" : `${Math.round((100 * size) / data.total)}%`);
const themeFacts = ({ size, clusters }) => `${counted(size, noun)} (${shareOfAll(size)}) in ${counted(clusters.length, "cluster")}`;

function startThemes() {
  function listAll(theme) {
    const filter = byId("cluster-theme");
    filter.value = theme.id;
    change({ find: null, at: "clusters" });
    filter.dispatchEvent(new Event("input"));
    byId("clusters").scrollIntoView();
    filter.focus({ preventScroll: true });
  }
  const card = (theme) =>
    h("div.card.theme-card", { tint: colourOf(theme.id) },
      h("h3.in-full", h("button", { onclick: () => reveal({ theme: theme.id }) }, h("bdi.line", theme.name)), " ", folderShare(themeShares.get(theme.id))),
      h("p.meta", themeFacts(theme)),
      clusterEntries(theme.clusters.slice(0, CLUSTERS_ON_A_CARD), (cluster) => reveal({ cluster })),
      theme.clusters.length > CLUSTERS_ON_A_CARD && h("button.back", { onclick: () => listAll(theme) }, `List all ${number(theme.clusters.length)} clusters`));
  show(byId("theme-list"), paged(themes, 20, (some) => h("div.theme-cards", some.map(card))));
}
