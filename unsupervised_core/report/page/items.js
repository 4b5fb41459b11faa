// Items as texts, rows or pictures, and the tags of clusters.

const MAX_PIXELATED_SIDE = 48; // Pictures up to this side keep their square pixels when enlarged.
const LARGE_SIDE = 800; // pixels of a picture that is shown alone

function picture(item, side) {
  const [src, missing] = [source.pictureOf(item, side), () => h("span.picture", "no picture")];
  if (!src) return missing();
  const onload = ({ target }) =>
    target.classList.toggle("coarse", Math.max(target.naturalWidth, target.naturalHeight) <= MAX_PIXELATED_SIDE);
  return h("img.picture", { src, alt: escapeControls(items.id[item]), onload, onerror: ({ target }) => target.replaceWith(missing()) });
}

const cellPairs = (item) => cellsOf(item).map((cell, at) => [data.columns[at], cell ?? "–"]);
const namedCell = ([name, value]) => [h("span.named-cell", h("bdi.faint", name), " ", h("bdi.cell", value)), " "];

/** An item in a line or a few. */
const itemPreview = (item, fit = "clamp") =>
  hasThumbnails ? picture(item) : items.text ? h(`span.text.${fit}`, items.text[item]) : h(`span.cells.${fit}`, cellPairs(item).map(namedCell));

const itemContent = (item) =>
  hasThumbnails ? picture(item, LARGE_SIDE) : items.text ? h("p.text", items.text[item]) : facts(cellPairs(item));

const folderShare = (share) =>
  share !== undefined &&
  h("span.faint.share", { title: `The share of its ${noun}s that lie in this folder` }, (mapped < data.total ? "≈ " : "") + percent(share));

const tagParts = (id, numbered) => [
  h("span.dot", { tint: colourOf(id) }),
  h("bdi.line", nameOf(id)),
  folderShare(clusterShares.get(id)),
  numbered && isNamed(id) && !nameOf(id).endsWith(`(${id})`) && h("span.faint", `#${id}`),
];
const tag = (id, numbered = false) => h("span.tag", tagParts(id, numbered));
const clusterLink = (id) =>
  clusterById.has(id) ? h("button.tag", { onclick: () => reveal({ cluster: id }) }, tagParts(id, true)) : tag(id, true);

const themeTag = ({ id, name }) => h("span.tag", h("span.dot.of-theme", { tint: colourOf(id) }), h("bdi.line", name), folderShare(themeShares.get(id)));
const themeLink = (theme) => theme && h("button.tag", { onclick: () => reveal({ theme: theme.id }) }, themeTag(theme));

const clusterEntries = (listed, open) =>
  h("div.list", listed.map(({ id, size, typical }) =>
    h("button.item.entry", { onclick: () => open(id) },
      h("span.tag.in-full", hasThumbnails && typical.slice(0, 1).map((it) => picture(it)), tagParts(id)), h("span.meta", newsBadge(id), number(size)))));

/** Lists take entries, each an item and then notes on it. `open` gets the item that is clicked. */
const itemButtons = (entries, open) =>
  entries.map(([item, ...notes]) =>
    h("button.item", { title: hasThumbnails && escapeControls(items.id[item]), onclick: () => open(item) },
      itemPreview(item), notes.some(Boolean) && h("span.meta", notes)));

/** The notes come first, where no wide table can push them out of sight. */
function rowTable(entries, open, about) {
  const hasNotes = entries.some(([, ...notes]) => notes.some(Boolean));
  const onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), event.target.click());
  const row = ([item, ...notes]) =>
    h("tr.opens", { tabindex: 0, onclick: () => open(item), onkeydown },
      hasNotes && h("td", h("span.meta", notes)), cellsOf(item).map((it) => h("td", h("bdi.cell", it ?? "–"))));
  const titles = [hasNotes && h(about ? "th" : "td", about), data.columns.map((it) => h("th", h("bdi", it)))];
  return h("div.rows", h("table", h("thead", h("tr", titles)), h("tbody", entries.map(row))));
}

const itemList = (entries, open) => h(hasThumbnails ? "div.gallery" : "div.list", itemButtons(entries, open));
// Where there is room for columns.
const wideList = items.cells ? rowTable : itemList;
const itemCards = items.cells ? rowTable : (entries, open) => h(hasThumbnails ? "div.cards.of-pictures" : "div.cards", itemButtons(entries, open));

const sourceRowOf = (item) => `${items.sources[items.source[item]].split("/").pop()}, row ${number(items.row[item])}`;

const isLeftOut = (item) => items.isLeftOut?.[item] === 1;
const labelNote = (item) =>
  isLabelled(item) && h("span.badge.label", h("bdi.line", formatLabel(labels.value[item])), isGiven(item) ? " ✓" : sureNote(item));
const sureNote = (item) => h("span.faint", isNaN(labels.confidence[item]) ? "?" : percent(labels.confidence[item]));

/** A page of what a query has found, with notes on what the query leaves open. */
function foundList(query, found, list, open) {
  const isRoomy = !hasThumbnails || view.layout === "list";
  const entry = (item, at) => [
    item,
    found.distances && h("span", formatFloat(found.distances[at])),
    query.order === "strange" && !isNaN(items.outlier[item]) && h("b", formatFloat(items.outlier[item])),
    isNew(item) && h("span.badge.born", "new"),
    isLeftOut(item) && h("span.badge.surge", "left out"),
    labelNote(item),
    isRoomy && query.cluster === undefined && tag(items.cluster[item]),
  ];
  return withMarks(list(found.items.map(entry), open), query.words);
}

/** All that the source knows of an item, given its answer. `open` shows another. */
function itemView(opened, open) {
  if (!opened) return h("p.empty", `This ${noun} is not in ${source.isWhole ? "the store" : "this page"}.`);
  const { item, details } = opened;
  const cluster = items.cluster[item];
  const neighbors = opened.neighbors.map((it) => {
    const other = items.cluster[it.item];
    return [it.item, h("span", formatFloat(it.distance)), isGiven(it.item) && labelNote(it.item), other !== cluster && tag(other)];
  });
  const marks = [isNew(item) && "new in this run", items.isDuplicate[item] && "has duplicates", isLeftOut(item) && "left out of training tables", ...(items.defects?.[item] ?? [])];
  return [
    h("div.item-content", itemContent(item), h("div.in-full", clusterLink(cluster))),
    source.itemActions(item),
    facts([
      ["Id", items.id[item]],
      themeOf(item) && ["Theme", themeLink(themeOf(item))],
      isLabelled(item) && ["Label", labelFact(item)],
      splitOf(item) && ["Split", splitOf(item)],
      ["From", data.ids === "path" ? items.sources[items.source[item]] : sourceRowOf(item)],
      ["To centre", formatFloat(items.distance[item])],
      !isNaN(items.outlier[item]) && ["Outlier score", formatFloat(items.outlier[item])],
      marks.some(Boolean) && ["Note", marks.filter(Boolean).join(", ")],
    ]),
    details.length > 0 && [h("h4", "Its other columns"), facts(details)],
    neighbors.length > 0 && [
      h("h4", opened.isExact || mapped === data.total ? "Neighbours, by distance" : "Nearest in the map’s sample, by distance"),
      itemList(neighbors, open),
    ],
    item >= mapped && h("h4", "Not in the map’s sample"),
  ];
}

function borderlineView(cluster, list, open) {
  const entries = cluster.borderline.map((item, at) => [item, !hasThumbnails && "nearly in", tag(cluster.borderlineClusters[at])]);
  return entries.length > 0 && h("div", h("h4", hasThumbnails ? "Borderline, and nearly in" : "Borderline"), list(entries, open));
}

const nearestView = (cluster) =>
  cluster.nearest.length > 0 && [h("h4", "Nearest clusters"), h("div.tags.stacked.in-full", cluster.nearest.map(clusterLink))];

/** Show an item above the page, so that the reader keeps their place. */
const openDialog = (item) => change({ dialog: items.key[item] });

function startDialog() {
  const [dialog, close] = [byId("item-dialog"), byId("item-dialog-close")];
  const load = latestOnly(async () => view.dialog && source.item(Number(view.dialog)));
  async function render() {
    const opened = await load();
    if (!view.dialog) return dialog.close();
    const locate = h("button.back", { onclick: () => reveal({ item: view.dialog }) }, "Show on the map");
    show(byId("item-dialog-body"), opened?.item < mapped && locate, itemView(opened, openDialog));
    if (!dialog.open) dialog.showModal();
    close.focus();
  }
  onView(["dialog"], render);
  document.addEventListener("changed", render);
  document.addEventListener("view", () => view.dialog || dialog.close()); // at once, so that the focus can move
  close.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => view.dialog && !dialog.open && change({ dialog: null }));
  dialog.addEventListener("click", ({ target, offsetX: x, offsetY: y }) => {
    if (target === dialog && (x < 0 || y < 0 || x > dialog.offsetWidth || y > dialog.offsetHeight)) dialog.close();
  });
}
