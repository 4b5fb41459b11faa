// The server as the page's source. The items of each answer are added to those that the page holds.

const TYPING_PAUSE = 150; // milliseconds before a search goes to the server
const SMALL_SIDE = 200; // pixels of a picture in a list

const token = `token=${encodeURIComponent(new URLSearchParams(location.search).get("token"))}`;
const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

/** Call a public method of `Browsing`, `Labelling` or `Curation`. */
async function call(method, values = {}) {
  const answer = await fetch(`/api/${method}?${token}`, { method: "POST", body: JSON.stringify(values) }).catch(() => {
    throw new Error("The server does not answer. Run “unsupervised explore” again, and open its new address.");
  });
  if (answer.status === 500) throw new Error("The server has failed. Its terminal says why.");
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

// Typed arrays cannot grow.
for (const columns of [items, labels]) {
  for (const [name, values] of Object.entries(columns)) if (ArrayBuffer.isView(values)) columns[name] = [...values];
}
items.isLeftOut = [];
const classByName = new Map(classes.map((it) => [it.name, it.value]));

function classValue(name) {
  if (!classByName.has(name)) classByName.set(name, classes.push({ name, value: classes.length, given: 0, predicted: 0 }) - 1);
  return classByName.get(name);
}

/** Add a row from the server to the page's items, or renew the item that has its key. */
function adopt(row) {
  if (!itemByKey.has(row.key)) {
    itemByKey.set(row.key, items.id.length);
    items.source.push(items.sources.push(row.source) - 1);
  }
  const item = itemByKey.get(row.key);
  const put = (columns, values) => Object.entries(values).forEach(([name, value]) => name in columns && (columns[name][item] = value));
  put(items, {
    ...partOf(row, ["key", "id", "row", "cluster", "distance", "text"]),
    outlier: row.outlier_score ?? NaN,
    defects: row.defects ?? [],
    isNew: Number(row.is_new),
    isDuplicate: Number(row.duplicate_group !== null),
    isLeftOut: Number(row.is_left_out),
  });
  put(labels, {
    value: row.label === null ? NaN : ofQuantities ? Number(row.label) : classValue(String(row.label)),
    isGiven: Number(row.is_given),
    confidence: row.confidence ?? NaN,
    split: SPLITS.indexOf(row.split),
  });
  row.cells?.forEach((cell, at) => (items.cells[item * data.columns.length + at] = cell));
  return item;
}

const heldItems = (keys) => keys.map((it) => itemByKey.get(it)).filter((it) => it < mapped);

/** As `call`, once the person has stopped typing. */
function afterTyping(method) {
  const wait = latestOnly(() => pause(document.activeElement.matches('input[type="search"]') ? TYPING_PAUSE : 0));
  return async (values) => (await wait(), call(method, values));
}
const [findTyped, tallyTyped] = ["find", "tally"].map(afterTyping);

source = {
  isWhole: true,

  async find(query, start, count) {
    const isTyped = query.cluster === undefined && (query.words || query.meaning);
    const found = await (isTyped ? findTyped({ query, start, count }) : call("find", { query, start, count }));
    return { ...found, items: found.rows.map(adopt), like: found.like.map(adopt)[0], onMap: heldItems(found.onMap) };
  },

  tally: async (words) => new Map(await tallyTyped({ words })),

  async item(key) {
    const found = await call("item", { key });
    const neighbor = (row, at) => ({ item: adopt(row), distance: found.distances[at] });
    return found && { item: adopt(found.row), neighbors: found.neighbors.map(neighbor), details: found.details, isExact: true };
  },

  pictureOf: (item, side) => (!side && pictureOf(item)) || `/picture/${items.key[item]}/${side ?? SMALL_SIDE}?${token}`,
  colouring: (name) => fieldColouring(name),
  selectionActions: (query, found) => selectionActions(query, found),
  itemActions: (item) => itemActions(item),
  start: () => startApp(),
};
