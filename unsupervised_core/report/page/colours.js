// Colours that show on a light background and on a dark one.

// Steps of the golden angle keep successive ids far apart in hue.
const PALETTE = range(60).map((at) => `oklch(${[0.62, 0.76, 0.69, 0.56][at % 4]} 0.15 ${(255 + at * 137.508) % 360})`);
const MUTED = "#9aa0aa";
const NEW_COLOUR = "#f2542d";

// A cluster keeps its id from night to night, and so its colour.
const colourOf = (id) => PALETTE[id % PALETTE.length];

const SPLIT_COLOURS = { train: PALETTE[0], validation: PALETTE[1], test: PALETTE[2], excluded: "#d6249f" };

// From violet through green to yellow. It grows lighter all the way, so it can be read without hues.
const SCALE = range(24).map((at) => `oklch(${0.48 + at * 0.016} 0.15 ${300 - at * 9})`);
const onScale = (value, [low, high]) =>
  SCALE[clamp(Math.floor(((value - low) / (high - low || 1)) * SCALE.length), 0, SCALE.length - 1)];

/** The span of most of the quantities, so that a few extreme ones don't take the whole scale. */
function usualSpan(values) {
  const known = values.filter((it) => !isNaN(it)).sort();
  const spare = Math.floor(known.length / 100);
  const [low, high] = [known[spare], known.at(-1 - spare)];
  return low < high ? [low, high] : [known[0] ?? 0, known.at(-1) ?? 0];
}

const SPAN = ofQuantities && usualSpan(labels.value);
const labelColour = (value) => (ofQuantities ? onScale(value, SPAN) : colourOf(value));

const swatch = (tint, text, kind = "") => h("span.tag", h(`span.dot${kind}`, { tint }), h("bdi.line", text));
const scaleKey = (low, high) =>
  h("span.tag.scale-key", low, h("span.scale", { tint: `linear-gradient(to right, ${SCALE.join()})` }), high);
const labelTag = (value) => swatch(labelColour(value), formatLabel(value));

const LEGEND_CLASSES = 10; // More would cover the map. The panel lists them all.

function labelLegend() {
  const rough = (value) => quantity(Number(value.toPrecision(3)));
  const hasUnlabelled = labels.given + labels.predicted < data.total;
  return [
    ofQuantities ? scaleKey(...SPAN.map(rough)) : classes.length <= LEGEND_CLASSES && classes.map((it) => labelTag(it.value)),
    h("div.kinds",
      swatch("var(--card)", `${number(labels.given)} given`, ".given"),
      labels.predicted > 0 && swatch("var(--ink)", `${number(labels.predicted)} predicted`, ".small"),
      hasUnlabelled && swatch(MUTED, `${number(data.total - labels.given - labels.predicted)} without a label`, ".small")),
  ];
}

const BY_CLUSTER = { label: "Cluster", colour: (item) => colourOf(items.cluster[item]), legend: () => [] };

// The ways to colour the map. Muted points are drawn first and faintly, and ringed ones last.
const COLOURINGS = [
  hasLabels && {
    label: "Label",
    colour: (item) => (isLabelled(item) ? labelColour(labels.value[item]) : MUTED),
    isRinged: isGiven,
    byClass: !ofQuantities,
    legend: labelLegend,
  },
  themes.length > 0 && { label: "Theme", colour: (item) => (themeOf(item) ? colourOf(themeOf(item).id) : MUTED), byTheme: true, legend: () => [] },
  BY_CLUSTER,
  labels.predicted > 0 && !ofQuantities && {
    label: "Confidence",
    colour: (item) => onScale(isGiven(item) ? 1 : labels.confidence[item], [0, 1]) ?? MUTED,
    isRinged: isGiven,
    byClass: true,
    legend: () => [scaleKey("0%", "100%"), swatch("var(--card)", "given", ".given")],
  },
  labels.split.length > 0 && {
    label: "Split",
    colour: (item) => SPLIT_COLOURS[splitOf(item)] ?? MUTED,
    legend: () => Object.entries(labels.splits).map(([name, count]) => swatch(SPLIT_COLOURS[name], `${number(count)} ${name}`)),
  },
  !data.isFirst && {
    label: "Newness",
    colour: (item) => (isNew(item) ? NEW_COLOUR : MUTED),
    legend: () => [
      swatch(NEW_COLOUR, `${number(data.newItems)} new in this run`),
      swatch(MUTED, `${number(data.total - data.newItems)} from earlier runs`),
    ],
  },
].filter(Boolean);
