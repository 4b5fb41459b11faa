// The run's data. An item is a row number in the columns of `items`; those on the map come first.

const TYPED = { $u1: Uint8Array, $i4: Int32Array, $f4: Float32Array, $f8: Float64Array };

function unpack(columns) {
  for (const [name, value] of Object.entries(columns)) {
    if (value?.constructor !== Object) continue;
    const [kind] = Object.keys(value);
    if (!(kind in TYPED)) {
      unpack(value);
      continue;
    }
    const text = atob(value[kind]);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    columns[name] = new TYPED[kind](bytes.buffer);
  }
  return columns;
}

const records = (columns) =>
  range(Object.values(columns)[0].length).map((at) =>
    Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[at]])));

const data = unpack(JSON.parse(byId("data").textContent));
const { items, noun } = data;
const mapped = data.map.axes.x.length;
const hasThumbnails = "pictures" in items;
const itemByKey = new Map(Array.from(items.key, (key, item) => [key, item]));
const clusters = records(data.clusters); // largest first
const clusterById = new Map(clusters.map((it) => [it.id, it]));
const themes = data.themes.map((it) => ({ ...it, clusters: it.clusters.map((id) => clusterById.get(id)) })); // largest first
const themeById = new Map(themes.map((it) => [it.id, it]));
const themeByCluster = new Map(themes.flatMap((theme) => theme.clusters.map((it) => [it.id, theme])));
const themeOf = (item) => themeByCluster.get(items.cluster[item]);
const newsOf = new Map(data.news.map((it) => [it.cluster, it])); // the greatest first
const trendRow = new Map(clusters.map((it, row) => [it.id, row]));
const changes = records(data.changes);
const growth = new Map(changes.map((it) => [it.cluster, it.size - it.size_before]));
const historyRow = new Map(data.history.clusters.map((id, row) => [id, row]));

const isNew = (item) => !data.isFirst && data.newItems > 0 && items.isNew[item] === 1;
const endedNames = new Map(data.ended);
const nameOf = (id) => clusterById.get(id)?.name ?? endedNames.get(id) ?? `Cluster ${id}`;
const isNamed = (id) => nameOf(id) !== `Cluster ${id}`;
const cellsOf = (item) => items.cells.slice(item * data.columns.length, (item + 1) * data.columns.length);
// An id that derives from the content is a run of hex digits, in which "fee" or "181" mean nothing.
const searchTextOf = (item) =>
  `${data.ids === "content" ? "" : items.id[item]} ${items.cells ? cellsOf(item).join(" ") : (items.text?.[item] ?? "")}`;
const pictureOf = (item) =>
  items.picture[item] >= 0 ? `data:image/webp;base64,${items.pictures[items.picture[item]]}` : null;

/** For each group that is named after a folder, the share of its members on the map that lie in it. */
function folderShares(groups, groupOf) {
  const members = grouped(range(data.ids === "path" ? mapped : 0), groupOf);
  return new Map(groups.flatMap(({ id, name }) => {
    const isNamesake = (folder) => `${name}, `.replace(/ \(\d+\)|….*/, ", ").startsWith(`${folder.length > 40 ? folder.slice(0, 39) : folder}, `);
    const inside = members.get(id)?.filter((item) => isNamesake(items.id[item].replace(/\/?[^/]*$/, "")));
    return inside?.length ? [[id, inside.length / members.get(id).length]] : [];
  }));
}
const clusterShares = folderShares(clusters, (item) => items.cluster[item]);
const themeShares = folderShares(themes, (item) => themeOf(item)?.id);

function sizesOf(id) {
  const runs = data.history.times.length;
  return [...data.history.sizes.subarray(historyRow.get(id) * runs, (historyRow.get(id) + 1) * runs)];
}

function trendOf(id) {
  const { periods, items, expected, surge } = data.trends;
  const places = range(periods.length).map((at) => trendRow.get(id) * periods.length + at);
  return places.map((at) => ({ items: items[at], expected: expected[at], isSurge: surge[at] === 1 }));
}

function neighborsOf(item) {
  const { starts, neighbors, distances } = data.map;
  const places = range(item < mapped ? starts[item + 1] - starts[item] : 0).map((at) => starts[item] + at);
  return places.map((at) => ({ item: neighbors[at], distance: distances[at] }));
}
