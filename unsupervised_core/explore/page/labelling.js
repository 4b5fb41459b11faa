// The screen for labelling: saving, the choice of a way to label, and the progress beside it.

const MODES = { Queue: null, "In bulk": "bulk", Audit: "audit" };
const AUDIT_SIZE = 200; // labels, which give an interval of about 15 points
const WIDEST_INTERVAL = 0.4; // for which one figure is shown as the accuracy

let progress = { classes: [], audit: {} };
let knownClasses = [];

const givenLabel = (item) => (isGiven(item) ? (ofQuantities ? labels.value[item] : classes[labels.value[item]].name) : null);

/** It resolves, with the saved items' rows, once the labels are committed. */
async function saveLabels(given) {
  const status = byId("saving");
  show(status, "Saving…");
  const { refused, rows } = await call("save", { labels: given }).catch((error) => {
    show(status, h("span.bad", "Not saved"));
    throw error;
  });
  rows.forEach(adopt);
  const saved = given.filter((it) => !refused.includes(it.key));
  const what = saved.length !== 1 ? counted(saved.length, "label") : saved[0].label === null ? "the withdrawal" : `“${saved[0].label}”`;
  show(status, saved.length > 0 ? [h("span.good", "✓ "), "Saved ", h("bdi", what)] : h("span.bad", "Not saved"));
  if (!progress.isQuantity) knownClasses = [...new Set([...knownClasses, ...saved.flatMap((it) => it.label ?? [])])];
  if (view.screen) showProgress();
  if (refused.length > 0) {
    const why = `${counted(refused.length, noun)} had been labelled elsewhere or removed meanwhile, and stayed so.`;
    if (view.screen) notify(why, { lasts: true });
    else throw new Error(why);
  }
  return rows.filter((it) => !refused.includes(it.key));
}

const askClasses = () =>
  ask({
    title: "Add classes",
    note: "They are offered beside the labels given so far, until the server stops.",
    fields: labelled("One on each line", h("textarea", { name: "classes", rows: 8, required: true })),
    verb: "Add",
    async act(form) {
      await call("offer", { classes: form.get("classes").split("\n").filter((it) => it.trim()) });
      await showProgress();
      emit("changed");
    },
  });

const askAudit = () =>
  ask({
    title: "Start an audit",
    note: [`You label ${noun}s that are drawn at random, without suggestions. No model learns from them, so they measure the predictions.`, progress.audit.drawn > 0 && " It replaces the last audit."],
    fields: labelled(`How many ${noun}s`, h("input", { type: "number", name: "size", min: 1, value: Math.min(AUDIT_SIZE, Math.ceil((data.total - progress.given) / 4)), required: true })),
    verb: "Draw",
    busy: "Drawing…",
    async act(form) {
      await call("audit", { size: Number(form.get("size")) });
      await showProgress();
      emit("changed");
    },
  });

function accuracyView({ accuracy, quality, audit }) {
  function interval({ estimate, low, high, level, audited }) {
    const [span, basis] = [`${percent(low)} to ${percent(high)}`, `with ${percent(level)} confidence, from ${counted(audited, `audited ${noun}`)}`];
    const isRough = high - low > WIDEST_INTERVAL;
    return [h("p", h("b.large", isRough ? span : percent(estimate)), " right"), h("p.meta", isRough ? basis : `${span} ${basis}`)];
  }
  const measured = accuracy
    ? interval(accuracy)
    : h("p.meta", quality["Median error"] ? `Median error: ${quality["Median error"]}` : audit.drawn > 0 && quality.Accuracy ? `It is ${quality.Accuracy}.` : "Unknown until you label a random sample.");
  const next = audit.left > 0 ? action(`Audit: ${number(audit.left)} left`, () => change({ mode: "audit" })) : action(audit.drawn ? "New audit…" : "Start an audit…", askAudit);
  return [h("h4", "Audited accuracy"), measured, h("div.actions", next)];
}

function predictionsView({ given, learned, isPredicting, problem }) {
  const choose = (task) => () => call("task", { task }).then(showProgress);
  if (problem?.includes("--task")) return [h("p", "Are these numbers classes or quantities?"), h("div.actions", action("Classes", choose("classes")), action("Quantities", choose("quantities")))];
  if (problem && !isPredicting) return h("p.meta.bad", problem);
  return given > 0 && h("p.meta", { id: "predictions" }, isPredicting ? "Predictions are being refreshed…" : `Predictions are current, from ${counted(learned ?? 0, "label")}.`);
}

let shownProgress;

async function showProgress() {
  progress = await call("progress");
  knownClasses = progress.classes.map((it) => it.name);
  if (shownProgress === JSON.stringify(progress)) return;
  shownProgress = JSON.stringify(progress);
  const most = Math.max(1, ...progress.classes.map((it) => it.given));
  const row = ({ name, given, predicted }) =>
    h("button.item.class-row", { title: "Confirm its predictions in bulk", disabled: predicted === 0, onclick: () => change({ mode: "bulk", class: name, selected: null }) },
      h("bdi.line", name), h("span.meta", h("b", number(given)), predicted > 0 && ` + ${number(predicted)}`),
      h("meter", { value: given, max: most, "aria-hidden": "true" }));
  const listed = progress.classes.toSorted((a, b) => byName(a.name, b.name));
  const scrolled = byId("progress").scrollTop;
  showKeepingFocus(byId("progress"),
    h("p", h("b.large", { id: "given" }, number(progress.given)), ` of ${counted(data.total, noun)} labelled`),
    predictionsView(progress),
    accuracyView(progress),
    !progress.isQuantity && [
      h("div.found", h("h4", `${number(listed.length)} class${listed.length === 1 ? "" : "es"}: given + predicted`), h("button.back", { onclick: askClasses }, "Add…")),
      h("div.list", listed.map(row)),
    ]);
  byId("progress").scrollTop = scrolled;
}

function startLabelling() {
  const pressMode = choices(byId("modes"), Object.keys(MODES), (it) => change({ mode: MODES[it], class: null, selected: null }));
  const load = latestOnly(showProgress);
  async function render() {
    if (!view.screen) return;
    pressMode(Object.keys(MODES).find((it) => MODES[it] === (view.mode ?? null)));
    await load();
    if (view.mode === "audit" && progress.audit.drawn === 0) {
      const text = `An audit measures how many predictions are right. You label a random sample of ${noun}s, which no model learns from.`;
      return show(byId("task"), h("div.bulk", h("p.faint", text), h("div.actions", action("Start an audit…", askAudit))));
    }
    const task = view.mode === "bulk" ? new Bulk() : new Queue(view.mode === "audit");
    show(byId("task"), task.node);
    await task.after();
  }
  onView(["screen", "mode", "class", "selected"], render);
  document.addEventListener("changed", render);
}
