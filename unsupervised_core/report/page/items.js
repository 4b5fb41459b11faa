// Items as texts, rows or pictures, and the tags of clusters.

// Lists send these events, such as "show this cluster", and the map's panel listens for them.
const emit = (what, detail) => document.dispatchEvent(new CustomEvent(what, { detail }));

const MAX_PIXELATED_SIDE = 48; // Pictures up to this side keep their square pixels when enlarged.

function picture(item) {
  const src = pictureOf(item);
  if (!src) return h("span.picture", "no picture");
  const onload = ({ target }) =>
    target.classList.toggle("coarse", Math.max(target.naturalWidth, target.naturalHeight) <= MAX_PIXELATED_SIDE);
  return h("img.picture", { src, alt: escapeControls(items.id[item]), onload });
}

const cellPairs = (item) => cellsOf(item).map((cell, at) => [data.columns[at], cell ?? "–"]);

/** An item in a line or a few. */
function itemPreview(item, fit = "clamp") {
  if (hasThumbnails) return picture(item);
  return h(`span.text.${fit}`, items.text ? items.text[item] : cellPairs(item).map(([, value]) => value).join(" · "));
}

const itemContent = (item) =>
  hasThumbnails ? picture(item) : items.text ? h("p.text", items.text[item]) : facts(cellPairs(item));

const tagParts = (id, numbered) => [
  h("span.dot", { tint: colourOf(id) }),
  h("bdi.line", nameOf(id)),
  numbered && isNamed(id) && !nameOf(id).endsWith(`(${id})`) && h("span.faint", `#${id}`),
];
const tag = (id, numbered = false) => h("span.tag", tagParts(id, numbered));
const clusterLink = (id) =>
  clusterById.has(id) ? h("button.tag", { onclick: () => emit("cluster", id) }, tagParts(id, true)) : tag(id, true);

const themeTag = ({ id, name }) => swatch(colourOf(id), name, ".of-theme");
const themeLink = (theme) => theme && h("button.tag", { onclick: () => emit("theme", theme.id) }, themeTag(theme));

const clusterEntries = (listed, open) =>
  h("div.list", listed.map(({ id, size, typical }) =>
    h("button.item.entry", { onclick: () => open(id) },
      h("span.tag.in-full", hasThumbnails && typical.slice(0, 1).map(picture), tagParts(id)), h("span.meta", newsBadge(id), number(size)))));

/** Lists take entries, each an item and then notes on it. `open` gets the item that is clicked. */
const itemButtons = (entries, open) =>
  entries.map(([item, ...notes]) =>
    h("button.item", { title: hasThumbnails && escapeControls(items.id[item]), onclick: () => open(item) },
      itemPreview(item), notes.length > 0 && h("span.meta", notes)));

function rowTable(entries, open, about) {
  const cell = (tag, text) => h(tag, h("bdi", text ?? "–"));
  const onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), event.target.click());
  const row = ([item, ...notes]) =>
    h("tr.opens", { tabindex: 0, onclick: () => open(item), onkeydown },
      cellsOf(item).map((it) => cell("td", it)), h("td", h("span.meta", notes)));
  return h("div.rows", h("table", h("thead", h("tr", data.columns.map((it) => cell("th", it)), h(about ? "th" : "td", about))), h("tbody", entries.map(row))));
}

const itemList = (entries, open) => h(hasThumbnails ? "div.gallery" : "div.list", itemButtons(entries, open));
// Where there is room for columns.
const wideList = items.cells ? rowTable : itemList;
const itemCards = items.cells ? rowTable : (entries, open) => h(hasThumbnails ? "div.cards.of-pictures" : "div.cards", itemButtons(entries, open));

const sourceRowOf = (item) => `${items.sources[items.source[item]].split("/").pop()}, row ${number(items.row[item])}`;

/** All that the page knows of an item. `open` shows another. */
function itemView(item, open) {
  const cluster = items.cluster[item];
  const neighbors = neighborsOf(item).map((it) => {
    const other = items.cluster[it.item];
    return [it.item, h("span", formatFloat(it.distance)), other !== cluster && tag(other)];
  });
  const marks = [!data.isFirst && isNew(item) && "new in this run", items.isDuplicate[item] && "has duplicates", ...(items.defects?.[item] ?? [])];
  return [
    h("div.item-content", itemContent(item), h("div.in-full", clusterLink(cluster))),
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
    neighbors.length > 0 && [
      h("h4", mapped < data.total ? "Nearest in the map’s sample, by distance" : "Neighbours, by distance"),
      itemList(neighbors, open),
    ],
    item >= mapped && h("h4", "Not in the map’s sample"),
  ];
}

function memberViews(cluster, list, open) {
  const borderline = cluster.borderline.map((item, at) => [item, !hasThumbnails && "nearly in", tag(cluster.borderlineClusters[at])]);
  return [
    h("div", h("h4", "Typical"), list(cluster.typical.map((item) => [item]), open)),
    borderline.length > 0 && h("div", h("h4", hasThumbnails ? "Borderline, and nearly in" : "Borderline"), list(borderline, open)),
  ];
}

const nearestView = (cluster) =>
  cluster.nearest.length > 0 && [h("h4", "Nearest clusters"), h("div.tags.stacked.in-full", cluster.nearest.map(clusterLink))];

/** Show an item above the page, so that the reader keeps their place. */
function openDialog(item) {
  const locate = h("button.back", { onclick: () => emit("item", item) }, "Show on the map");
  show(byId("item-dialog-body"), item < mapped && locate, itemView(item, openDialog));
  byId("item-dialog").showModal();
  byId("item-dialog-close").focus();
}
