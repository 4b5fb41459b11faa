// Where lists get their items. This source answers from what the page holds. `unsupervised explore`
// replaces it by one that asks the server, and adds the items of each answer to the page's.
//
// A query has any of `theme`, `cluster`, `label`, `words` and `keys`, which all must hold, and an
// `order`. The server also takes `meaning`, `like` and `filters`.

const ORDERS = {
  typical: {
    title: data.isFirst ? "Typical first" : "New, then typical",
    compare: (a, b) => isNew(b) - isNew(a) || items.distance[a] - items.distance[b],
  },
  newest: { title: "Newest first", compare: (a, b) => items.key[b] - items.key[a] },
  strange: { title: "Strangest first", compare: (a, b) => (items.outlier[b] || 0) - (items.outlier[a] || 0) },
  unsure: { title: "Least sure first", compare: (a, b) => sureness(a) - sureness(b) },
};
const sureness = (item) => (isPredicted(item) ? labels.confidence[item] || 1 : 2);

function heldMatches({ theme, cluster, label, words = "", keys, order = "typical" }) {
  const [terms, among] = [termsOf(words), keys && new Set(keys)];
  const candidates = range(items.id.length).filter((item) =>
    (theme === undefined || themeOf(item)?.id === theme) &&
    (cluster === undefined || items.cluster[item] === cluster) &&
    (label === undefined || (isLabelled(item) && formatLabel(labels.value[item]) === label)) &&
    (!among || among.has(items.key[item])));
  const rank = (item) => (items.id[item] === words.trim() ? WHOLE : rankOf(terms, searchTextOf(item)));
  return bestMatches(candidates.sort(ORDERS[order].compare), rank);
}

let source = {
  /** Whether it knows all the store's items. */
  isWhole: items.id.length >= data.total,

  /** The `total` of the matches, a page of them as `items`, and all those `onMap`. */
  async find(query, start, count) {
    const found = heldMatches(query);
    return { total: found.length, items: found.slice(start, start + count), onMap: found.filter((it) => it < mapped) };
  },

  /** How many members of each cluster match these words. */
  async tally(words) {
    return new Map([...grouped(heldMatches({ words }), (it) => items.cluster[it])].map(([id, found]) => [id, found.length]));
  },

  /** The `item` with this key, its `neighbors` and further `details`; or null. */
  async item(key) {
    const item = itemByKey.get(key);
    return item === undefined ? null : { item, neighbors: neighborsOf(item), details: [] };
  },

  /** An image's address. A `side` asks for so many pixels. */
  pictureOf: (item, side) => pictureOf(item),

  /** A colouring of the map beyond `COLOURINGS`, by its name. */
  async colouring(name) {},

  /** Buttons that change the store. */
  selectionActions: (query, found) => [],
  itemActions: (item) => [],

  /** Called once the page shows. */
  start() {},
};

function keysIn(area) {
  const [plane, ...numbers] = area.split(",");
  const [[left, right, low, high], [xs, ys]] = [numbers.map(Number), [...plane].map((it) => data.map.axes[it] ?? [])];
  return range(mapped).filter((it) => xs[it] >= left && xs[it] <= right && ys[it] >= low && ys[it] <= high).map((it) => items.key[it]);
}

function parsedFilters() {
  try {
    return [...JSON.parse(view.filters)];
  } catch {
    return [];
  }
}

/** What the view selects, or null. */
function currentQuery() {
  const whole = (name) => view[name] && Number(view[name]);
  const query = {
    theme: whole("theme"),
    cluster: whole("cluster"),
    label: view.label,
    [view.by === "meaning" ? "meaning" : "words"]: view.q?.trim() || undefined,
    like: whole("like"),
    keys: view.area && keysIn(view.area),
    filters: view.filters && parsedFilters(),
  };
  if (!view.all && Object.values(query).every((it) => it === undefined)) return null;
  return { ...query, order: Object.hasOwn(ORDERS, view.order) ? view.order : view.label ? "unsure" : "typical" };
}
