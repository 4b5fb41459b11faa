// People's labels and the predicted ones. An item's value is its class's number, or its quantity.

const labels = { value: [], isGiven: [], confidence: [], split: [], splits: {}, ...data.labels };
const hasLabels = labels.task != null;
const ofQuantities = labels.task === "quantities";
const classes = hasLabels && !ofQuantities ? records(labels.classes).map((it, value) => ({ ...it, value })) : [];
const commonClasses = classes.toSorted((a, b) => b.given + b.predicted - a.given - a.predicted);
const unlabelledClusters = clusters.filter((it) => it.labels === 0);
const SPLITS = ["train", "validation", "test", "excluded"];

const isLabelled = (item) => !isNaN(labels.value[item]);
const isGiven = (item) => labels.isGiven[item] === 1;
const isPredicted = (item) => isLabelled(item) && !isGiven(item);
const splitOf = (item) => SPLITS[labels.split[item]];

const quantity = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent" }).format;
const formatLabel = (value) => (ofQuantities ? quantity(value) : classes[value].name);

function labelFact(item) {
  const confidence = labels.confidence[item];
  const origin = isGiven(item) ? "given" : isNaN(confidence) ? "predicted" : `predicted, confidence ${percent(confidence)}`;
  return [h("bdi", formatLabel(labels.value[item])), " ", h("span.faint", `(${origin})`)];
}
