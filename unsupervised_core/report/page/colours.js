// Colours that show on a light ground and on a dark one.

// Steps of the golden angle keep successive ids far apart in hue.
const PALETTE = range(60).map((at) => `oklch(${[0.62, 0.76, 0.69, 0.56][at % 4]} 0.15 ${(255 + at * 137.508) % 360})`);
const MUTED = "#9aa0aa";
const FRESH = "#f2542d";

// A cluster keeps its id from night to night, and so its colour.
const colourOf = (id) => PALETTE[id % PALETTE.length];

// The ways to colour the map. Muted points are drawn first and faintly.
const COLOURINGS = [
  { label: "Cluster", colour: (item) => colourOf(items.cluster[item]), legend: [] },
  {
    label: "Newness",
    colour: (item) => (isNew(item) ? FRESH : MUTED),
    legend: [
      [FRESH, `${number(data.newItems)} new in this run`],
      [MUTED, `${number(data.total - data.newItems)} from earlier runs`],
    ],
  },
];
