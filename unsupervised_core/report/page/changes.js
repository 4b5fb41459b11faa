// What changed since the last run, and sizes over time.

const CHARTED_CLUSTERS = 6; // More lines could not be told apart.
const RELATIONS = { born: "took from", stray: "took from", split: "from", merged: "into", retired: "the rest to", grew: "took from", shrank: "gave to" };
const EVENT_CLASSES = { born: ".good", split: ".good", merged: ".bad", retired: ".bad" };

function startChanges() {
  const titles = [["name", "Cluster"], ["event", "Event"], ["figure.wide", "Size"], ["figure", "Change"], ["trend.wide", "Over time"], ["wide", "Other clusters"]];
  const row = (it) =>
    h("tr",
      h("td.in-full", clusterLink(it.cluster)),
      h("td", h(`span.badge${EVENT_CLASSES[it.event] ?? ""}`, it.event)),
      h("td.figure.wide", number(it.size)),
      h("td.figure", signed(it.size - it.size_before)),
      h("td.wide", sparkline(sizesOf(it.cluster), colourOf(it.cluster))),
      h("td.wide", it.related.length > 0 && h("div.tags", h("span.faint", RELATIONS[it.event]), it.related.slice(0, 2).map(clusterLink))));
  show(byId("change-list"), paged(changes, 10, (some) => titledTable(titles, some.map(row))));
}

function startHistory() {
  const series = data.history.clusters
    .map((id) => ({ id, name: nameOf(id), tint: colourOf(id), values: sizesOf(id) }))
    .map((it) => ({ ...it, variation: Math.max(...it.values) - Math.min(...it.values) }))
    .sort((a, b) => b.variation - a.variation || b.values.at(-1) - a.values.at(-1))
    .slice(0, CHARTED_CLUSTERS);
  const times = data.history.times.map((it) => new Date(it));
  const dated = (parts) => times.map(new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...parts }).format);
  const days = dated({ day: "numeric", month: "short" });
  const isDaily = new Set(days).size === days.length;
  // Clusters can have like colours, so pointing at a name singles out its line.
  const single = (chosen) => () =>
    byId("history").querySelectorAll("g").forEach((line, at) => line.classList.toggle("dim", chosen >= 0 && at !== chosen));
  const key = (it, at) =>
    h("span.tag", { onpointerenter: single(at), onpointerleave: single(-1), onfocusin: single(at), onfocusout: single(-1) }, clusterLink(it.id));
  show(byId("history"), h("div.tags", series.map(key)));
  lineChart(byId("history"), {
    about: "The sizes of clusters in each run",
    xs: range(times.length),
    labels: isDaily ? days : dated({ day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" }),
    series,
    levels: ticks(0, Math.max(...series.flatMap((it) => it.values)), 1),
  });
}
