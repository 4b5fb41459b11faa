// What sets a cluster apart, its trend, the run's news and the list of surges.

const PERIOD_FORMATS = {
  night: { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" },
  day: { day: "numeric", month: "short", year: "numeric" },
  week: { day: "numeric", month: "short", year: "numeric" },
  month: { month: "short", year: "numeric" },
};
const periodFormat = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...PERIOD_FORMATS[data.trends.unit] });
const periodNames = data.trends.periods.map((it) => (data.trends.unit === "week" ? "Week of " : "") + periodFormat.format(new Date(it)));
const hasTrends = periodNames.length > 1;
const expectedText = (value) => (value < 1 ? "under 1" : number(Math.round(value)));

/** A category's bar is its share of the cluster, and the tick on it that of all items. */
function profileRow({ subject, comparison, share, overall }, tint) {
  const along = (value) => `${100 * value}%`;
  return h("div.profile-row",
    h("bdi.text", subject), h("span.meta", comparison),
    share !== null && svg("svg", { height: 10, width: "100%", tint, "aria-hidden": "true" },
      svg("rect", { y: 2, height: 6, rx: 3, width: "100%", class: "track" }),
      svg("rect", { y: 2, height: 6, rx: 3, width: along(share) }),
      svg("line", { x1: along(overall), x2: along(overall), y1: 0, y2: 10 })));
}

/** The rows after the `first` are folded away. */
function profileView({ id, profile }, first = Infinity) {
  const rows = profile.map((it) => profileRow(it, colourOf(id)));
  return data.isProfiled && [
    h("h4", `What sets it apart, against all ${noun}s`),
    rows.length > 0 ? rows.slice(0, first) : h("p.meta", "No column differs clearly."),
    rows.length > first && h("details", h("summary.meta", `${rows.length - first} more`), rows.slice(first)),
  ];
}

/** Bars of a cluster's items in each period, under a line of the expected ones. */
function trendBars(id) {
  const trend = trendOf(id);
  const top = Math.max(1, ...trend.flatMap((it) => [it.items, it.expected || 0]));
  const slots = Math.max(trend.length, 12); // so that a few bars are not huge
  const y = (value) => 100 - (100 * value) / top;
  const about = ({ items, expected, isSurge }, at) =>
    `${periodNames[at]}: ${counted(items, noun)}${isNaN(expected) ? "" : `, ${expectedText(expected)} expected`}${isSurge ? ", a surge" : ""}`;
  const bar = (it, at) =>
    svg("rect", { x: at + 0.1, width: 0.8, y: y(it.items), height: 100 - y(it.items), class: it.isSurge && "surge" }, svg("title", {}, about(it, at)));
  const steps = trend.flatMap(({ expected }, at) => (isNaN(expected) ? [] : [[at, y(expected)], [at + 1, y(expected)]]));
  const frame = { viewBox: `0 0 ${trend.length} 100`, width: `${(100 * trend.length) / slots}%`, preserveAspectRatio: "none" };
  return svg("svg", { ...frame, class: "bars", role: "img", "aria-label": about(trend.at(-1), trend.length - 1) },
    trend.map(bar), svg("polyline", { points: steps.join(" ") }));
}

const trendChart = (id) => [
  trendBars(id),
  h("p.meta.span", h("span", periodNames[0]), h("span", `peak ${number(Math.max(...trendOf(id).map((it) => it.items)))}`), h("span", periodNames.at(-1))),
];
const trendView = ({ id }) => hasTrends && [h("h4", `By ${data.trends.unit}; the line is the expected count`), trendChart(id)];

const newsBadge = (id) => newsOf.has(id) && h(`span.badge.${newsOf.get(id).event}`, newsOf.get(id).title);

function startNews() {
  const card = ({ cluster, text }) =>
    h("button.card.story", { onclick: () => reveal({ cluster }) },
      h("span.story-head", newsBadge(cluster), h("b.in-full", tag(cluster, true))),
      h("span", text),
      clusterById.get(cluster).profile.slice(0, 1).map((it) => h("bdi.meta.text", `${it.subject}: ${it.comparison}`)),
      hasTrends && trendBars(cluster));
  show(byId("news"), paged([...newsOf.values()], 3, (some) => h("div.stories", some.map(card))));
}

function startSurges() {
  const surges = clusters.flatMap(({ id }) => trendOf(id).flatMap((it, at) => (it.isSurge ? [{ ...it, id, at }] : [])));
  surges.sort((a, b) => b.at - a.at || b.items - b.expected - (a.items - a.expected));
  const titles = [["name", "Cluster"], ["when", "When"], ["figure", "Items"], ["figure.wide", "Expected"], ["wide", "Over time"]];
  const row = ({ id, at, items, expected }) =>
    h("tr",
      h("td.in-full", clusterLink(id)), h("td", periodNames[at]), h("td.figure", number(items)),
      h("td.figure.wide", expectedText(expected)), h("td.wide", trendBars(id)));
  show(byId("surge-list"), surges.length > 0 ? paged(surges, 10, (some) => titledTable(titles, some.map(row))) : h("p.empty", "No cluster has surged."));
}
