// Filter the items and colour the map by a field: a finding of the store, or a column of the input.

const DAY = 86_400_000;

const fieldTitle = (name) => name.replace(/^input\./, "");
const dayText = (days) => new Date(days * DAY).toISOString().slice(0, 10);
const valueText = (value) => value ?? "(empty)";

function fieldOptions(fields, selected) {
  const option = ({ name }) => h("option", { value: name, selected: name === selected }, fieldTitle(name));
  const group = (label, isInput) => {
    const own = fields.filter((it) => it.name.startsWith("input.") === isInput);
    return own.length > 0 && h("optgroup", { label }, own.map(option));
  };
  return [group("The input’s columns", true), group("Findings", false)];
}

function filterText({ field, values, low, high, contains, isTime }) {
  const bound = isTime ? dayText : quantity;
  const span = low == null ? `up to ${bound(high)}` : high == null ? `from ${bound(low)}` : `${bound(low)} to ${bound(high)}`;
  return `${fieldTitle(field)}: ${values ? values.map(valueText).join(" or ") : contains != null ? `holds “${contains}”` : span}`;
}

/** A field's `controls`, and a function that makes its `filter` of the form's values. */
async function filterForm({ name, dtype }) {
  if (dtype === "text") {
    const controls = labelled("Holds", h("input", { type: "text", name: "contains", required: true }));
    return { controls, filter: (form) => ({ contains: form.get("contains") }) };
  }
  const found = await call("values", { field: name });
  if (dtype === "category") {
    const option = ([value, count], at) => checkbox({ name: "value", value: at }, h("bdi.line", valueText(value)), h("span.meta", number(count)));
    const filter = (form) => form.has("value") && { values: form.getAll("value").map((at) => found[at][0]) };
    return { controls: h("div.options", found.map(option)), filter };
  }
  const isTime = dtype === "time";
  const input = (name, end) =>
    h("input", isTime ? { type: "date", name, value: end !== null && dayText(end) } : { type: "number", step: "any", name, placeholder: end !== null && quantity(end) });
  const read = (text) => (text === "" ? null : isTime ? Date.parse(text) / DAY : Number(text));
  return {
    controls: h("div.pair", labelled("From", input("low", found[0])), labelled("To", input("high", found[1]))),
    filter: (form) => (form.get("low") || form.get("high")) && { low: read(form.get("low")), high: read(form.get("high")), isTime },
  };
}

const setFilters = (filters) => change({ filters: filters.length > 0 ? JSON.stringify(filters) : null, page: null, item: null });

async function askFilter() {
  const [fields, body] = [await call("fields"), h("div")];
  const chooser = h("select", { "aria-label": "Column", onchange: choose }, fieldOptions(fields));
  const load = latestOnly(filterForm);
  let form;
  async function choose() {
    form = null;
    show(body, h("p.meta", "Reading the column…"));
    form = await load(fields.find((it) => it.name === chooser.value));
    show(body, form.controls);
  }
  function act(values) {
    const filter = form?.filter(values);
    if (!filter) throw new Error("Choose what to keep.");
    setFilters([...parsedFilters(), { field: chooser.value, ...filter }]);
  }
  ask({ title: `Filter the ${noun}s`, fields: [labelled("Column", chooser), body], verb: "Filter", act });
  choose();
}

const colourings = new Map();
const fieldColouring = (name) => colourings.get(name) ?? colourings.set(name, loadColouring(name)).get(name);

async function loadColouring(name) {
  const { dtype, keys, values } = await call("colours", { field: name });
  const byItem = new Map(keys.map((key, at) => [itemByKey.get(key), values[at]]));
  const title = () => h("b", h("bdi.line", fieldTitle(name)));
  const known = values.filter((it) => it !== null);
  if (dtype === "number" || dtype === "time") {
    const span = usualSpan(Float64Array.from(known));
    const ends = span.map(dtype === "time" ? dayText : (it) => quantity(Number(it.toPrecision(3))));
    return { label: name, colour: (item) => onScale(byItem.get(item) ?? NaN, span) ?? MUTED, legend: () => [title(), scaleKey(...ends)] };
  }
  const common = [...grouped(known, (it) => it)].sort((a, b) => b[1].length - a[1].length).map(([value]) => value);
  const tints = new Map(common.slice(0, LEGEND_CLASSES).map((value, at) => [value, colourOf(at)]));
  return {
    label: name,
    colour: (item) => tints.get(byItem.get(item)) ?? MUTED,
    legend: () => [title(), [...tints].map(([value, tint]) => swatch(tint, value)), (common.length > tints.size || known.length < values.length) && swatch(MUTED, "other or empty")],
  };
}

async function startFilters() {
  const [search, chips] = [byId("map-search"), h("div.chips", { id: "chips" })];
  const by = h("div.choices", { role: "group", "aria-label": "Search by", hidden: !data.app.readsWords });
  const pressBy = choices(by, ["Words", "Meaning"], (it) => change({ by: it === "Meaning" ? "meaning" : null, page: null, item: null }));
  const column = h("select.slim", { "aria-label": "Colour by a column", onchange: () => change({ colour: column.value }, { replace: true }) });
  search.after(by, action("Filter…", askFilter));
  byId("colourings").after(column);
  search.parentNode.append(chips);
  const wordsPlaceholder = search.placeholder;
  onView(["filters", "by"], () => {
    const filters = parsedFilters();
    const chip = (it) =>
      h("button.chip", { title: "Remove this filter", onclick: () => (setFilters(filters.filter((other) => other !== it)), search.focus()) }, h("bdi.line", filterText(it)), "×");
    show(chips, filters.map(chip));
    pressBy(view.by === "meaning" ? "Meaning" : "Words");
    search.placeholder = view.by === "meaning" ? "Describe what to find" : wordsPlaceholder;
  });
  const fields = (await call("fields")).filter((it) => it.dtype !== "text" && !COLOURINGS.some(({ label }) => label === it.name));
  onView(["colour"], () => show(column, h("option", { value: "" }, "Column…"), fieldOptions(fields, view.colour)));
}
