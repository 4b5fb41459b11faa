// Rename, merge, split, leave out, undo and export.

const LISTED_CLUSTERS = 50; // to merge with
const MAX_UNDOS = 50;
const FORMATS = { parquet: "Parquet", csv: "CSV", jsonl: "JSON Lines", xlsx: "Excel", ...(hasThumbnails && { zip: "ZIP of images, a folder for each class" }) };

// The tab remembers what undoes each change, since a change of clusters loads the page again.
const recall = (name) => JSON.parse(sessionStorage.getItem(`${token} ${name}`));
const remember = (name, value) => sessionStorage.setItem(`${token} ${name}`, JSON.stringify(value));

/** The tab's own changes; or else the store's last merge or split, whoever made it. */
function undos() {
  const [own, { edits }] = [recall("undos") ?? [], data.app];
  const reshaping = { text: `the last ${edits.at(-1)}`, method: "undo", values: { edits: edits.length }, reloads: true };
  return own.length > 0 || edits.length === 0 ? own : [reshaping];
}

function showUndo() {
  const last = undos().at(-1);
  Object.assign(byId("undo"), { hidden: !last, title: last ? `Undo ${last.text}` : "" });
}

function pushUndo(inverse) {
  try {
    remember("undos", [...(recall("undos") ?? []), inverse].slice(-MAX_UNDOS));
  } catch {
    remember("undos", []); // Too many items have changed for the browser to list them.
  }
  showUndo();
}

/** Tell of a change, which `inverse` undoes. If it `reloads`, the page opens again on `selection`. */
async function announce(text, { inverse, reloads = inverse?.reloads, selection } = {}) {
  if (inverse) pushUndo(inverse);
  if (reloads) {
    remember("notice", { text, canUndo: Boolean(inverse) });
    if (selection) select(selection);
    location.reload();
    await new Promise(() => {});
  }
  notify(text, { button: inverse && undos().length > 0 && action("Undo", askUndo) });
  colourings.clear();
  emit("changed");
}

function askUndo() {
  const { text, method, values, reloads } = undos().at(-1);
  async function act() {
    remember("undos", (recall("undos") ?? []).slice(0, -1)); // One that fails must not block the others.
    const done = await (method === "save" ? saveLabels(values) : call(method, values)).finally(showUndo);
    await announce(`Undid ${text}.`, { reloads, selection: done?.clusters && { cluster: done.clusters[0].cluster } });
  }
  ask({ title: `Undo ${text}?`, verb: "Undo", act });
  byId("form-dialog").querySelector(".primary").focus();
}

function askRename({ id, name }) {
  async function act(form) {
    const before = await call("rename", { cluster: id, name: form.get("name") });
    await announce("Renamed the cluster.", { inverse: { text: "the new name", method: "rename", values: { cluster: id, name: before }, reloads: true } });
  }
  const fields = labelled("Name", h("input", { type: "text", name: "name", value: name, maxlength: 1000 }));
  ask({ title: "Rename the cluster", note: "The name stays on later nights. An empty one brings the automatic name back.", fields, verb: "Rename", act });
}

async function reshape(method, values, cluster) {
  const done = await call(method, values);
  const inverse = { text: `the ${method}`, method: "undo", values: { edits: (await call("state")).edits.length }, reloads: true };
  const text = method === "merge" ? `Merged ${done.before.length} clusters.` : `Split into ${done.clusters.map((it) => `“${it.name}” (${number(it.size)})`).join(", ")}.`;
  await announce(text, { inverse, selection: { cluster } });
}

function askMerge(cluster) {
  const [chosen, options] = [new Set(), h("div.options")];
  const others = [...new Set([...cluster.nearest.flatMap((id) => clusterById.get(id) ?? []), ...clusters])].filter((it) => it !== cluster);
  const option = (it) =>
    checkbox({ checked: chosen.has(it), onchange: ({ target }) => (target.checked ? chosen.add(it) : chosen.delete(it)) }, tag(it.id, true), h("span.meta", number(it.size)));
  const list = (words) => show(options, [...new Set([...chosen, ...matching(others, words, (it) => `${it.name} #${it.id}`).slice(0, LISTED_CLUSTERS)])].map(option));
  list("");
  ask({
    title: `Merge into “${cluster.name}”`,
    note: "The nearest clusters come first. Later nights keep the merge.",
    fields: [h("input", { type: "search", placeholder: "Search the names", "aria-label": "Search the names", oninput: ({ target }) => list(target.value) }), options],
    verb: "Merge",
    busy: "Merging…",
    act() {
      if (chosen.size === 0) throw new Error("Choose at least one cluster.");
      return reshape("merge", { clusters: [cluster, ...chosen].map((it) => it.id) }, cluster.id);
    },
  });
}

const askSplit = ({ id, name, size }) =>
  ask({
    title: `Split “${name}”`,
    note: "k-means divides its members. Later nights keep the parts.",
    fields: labelled("Parts", h("input", { type: "number", name: "into", value: 2, min: 2, max: size, required: true })),
    verb: "Split",
    busy: "Splitting…",
    act: (form) => reshape("split", { cluster: id, into: Number(form.get("into")) }, id),
  });

async function leaveOut(query, restore) {
  const keys = await call("leave_out", { query, restore });
  const inverse = { text: restore ? "putting them back" : "leaving them out", method: "leave_out", values: { query: { keys }, restore: !restore } };
  const text = `${counted(keys.length, noun)} ${restore ? "put back into" : "left out of"} the training tables.`;
  await announce(text, { inverse: keys.length > 0 ? inverse : null });
}

const askLeaveOut = (query, total, restore) =>
  ask({
    title: `${restore ? "Put back" : "Leave out"} ${counted(total, noun)}?`,
    note: "What is left out stays in the store, but is in no exported training table.",
    verb: restore ? "Put back" : "Leave out",
    act: () => leaveOut(query, restore),
  });

const formatField = () => labelled("Format", h("select", { name: "format" }, Object.entries(FORMATS).map(([value, text]) => h("option", { value }, text))));

async function download(method, values) {
  const { handle, name, rows, notes } = await call(method, values);
  h("a", { href: `/download/${handle}?${token}`, download: name }).click();
  notify([`Exported ${counted(rows, noun)} as ${name}.`, ...notes].join(" "), { lasts: true });
}

const askExport = (query, total) =>
  ask({
    title: `Export ${counted(total, noun)}`,
    note: "Each with its cluster, any label and the input’s columns.",
    fields: formatField(),
    verb: "Export",
    busy: "Writing the file…",
    act: (form) => download("export", { query, format: form.get("format") }),
  });

async function askTrainingTable() {
  const { given, isSplit, classes } = await call("progress");
  const confidence = h("input", { type: "number", name: "confidence", min: 0, max: 100, placeholder: "0" });
  ask({
    title: "Export a training table",
    note: [
      given > 0 ? `It has the ${counted(given, "given label")}, and fresh predictions for the rest.` : `No ${noun} has a given label yet.`,
      ` Duplicates and what you have left out are dropped. For all ${noun}s with their clusters, choose “All ${noun}s” beside the map.`,
    ],
    fields: [
      formatField(),
      classes.length > 0 && labelled("Minimum confidence of a prediction, in percent", confidence),
      !isSplit && checkbox({ name: "split" }, h("span", "First split the store into train, validation and test (80/10/10). The split is permanent, and only train gets predictions.")),
    ],
    verb: "Export",
    busy: "Writing the file…",
    act: (form) => download("export_training", { format: form.get("format"), split: form.has("split"), min_confidence: Number(form.get("confidence")) / 100 }),
  });
}

function askLabel(item) {
  const was = givenLabel(item);
  async function act(form) {
    const [key, label] = [items.key[item], form.get("label").trim() || null];
    if (label === null && was === null) throw new Error("Type a label.");
    await saveLabels([{ key, label, was }]);
    const values = [{ key, label: was === null ? null : String(was), was: givenLabel(item) }];
    await announce(label ? `Saved the label “${label}”.` : "Withdrew the label.", { inverse: { text: "the label", method: "save", values } });
  }
  const input = h("input", { type: "text", name: "label", value: was !== null && String(was), list: "known-classes", autocomplete: "off" });
  const known = h("datalist", { id: "known-classes" }, classes.map((it) => h("option", { value: it.name })));
  ask({ title: `Label this ${noun}`, note: was !== null && "An empty label withdraws the given one.", fields: [labelled("Label", input), known], verb: "Save", act });
}

function selectionActions(query, { total, items: listed }) {
  const cluster = !query.words && !query.filters && clusterById.get(query.cluster);
  const restore = listed.every(isLeftOut);
  if (total === 0) return query.words && data.app.readsWords && h("div.actions", action("Search by meaning instead", () => change({ by: "meaning" })));
  return h("div.actions",
    cluster && [
      action("Rename…", () => askRename(cluster)),
      clusters.length > 1 && action("Merge…", () => askMerge(cluster)),
      cluster.size > 1 && action("Split…", () => askSplit(cluster)),
    ],
    action("Label these", () => change({ screen: "label", mode: "bulk", class: view.label, selected: 1, page: null })),
    action(restore ? "Put back…" : "Leave out…", () => askLeaveOut(query, total, restore)),
    action("Export these…", () => askExport(query, total)));
}

const itemActions = (item) =>
  h("div.actions",
    action("More like this", () => reveal({ like: items.key[item] })),
    action("Label…", () => askLabel(item)),
    action(isLeftOut(item) ? "Put back" : "Leave out", () => leaveOut({ keys: [items.key[item]] }, isLeftOut(item))));

function startCuration() {
  byId("undo").addEventListener("click", askUndo);
  byId("export").addEventListener("click", askTrainingTable);
  showUndo();
  const last = recall("notice");
  remember("notice", null);
  if (last) notify(last.text, { button: last.canUndo && action("Undo", askUndo) });
}
