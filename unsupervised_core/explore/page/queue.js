// Label one item at a time, by keyboard. The next one shows once the last label is in the store.

const LISTED_CLASSES = 200;
const SHORTCUTS = 9;

const skipped = new Set(); // keys, until the page is loaded again
const struck = new Set(); // keys that were struck from a page, and come first in the queue

/** What the typed text may mean, best first. Without any, the suggestions and then all classes. */
function labelOptions(typed, suggestions) {
  const names = [...new Set([...suggestions, ...knownClasses.toSorted(byName)])];
  if (!typed) return names;
  const found = progress.isQuantity ? [] : matching(names, typed, (it) => it);
  // A new class comes second, where it is in sight however many known ones match.
  return names.includes(typed) ? [...new Set([typed, ...found])] : found.toSpliced(1, 0, typed);
}

class Queue {
  constructor(isAudit) {
    const attributes = { id: "label-input", type: "text", role: "combobox", autocomplete: "off", "aria-label": "Label", "aria-controls": "label-options", "aria-expanded": "true" };
    this.input = h("input", { ...attributes, oninput: () => this.list(), onkeydown: (event) => this.key(event) });
    this.options = h("div.label-options", { id: "label-options", role: "listbox", "aria-label": "Labels" });
    this.back = action(["Back", h("kbd", "←")], () => this.undo());
    this.skipped = isAudit ? new Set() : skipped;
    Object.assign(this, { isAudit, shown: h("div.shown"), steps: [], suggestions: [], item: null });
    const buttons = h("div.actions", this.back, action(["Skip", h("kbd", "→")], () => this.skip()), action(["Leave out", h("kbd", "Del")], () => this.leaveOut()));
    this.form = h("div.answer", h("div.typing", this.input, buttons), this.options);
    this.node = h("div.queue", this.shown, this.form);
  }

  /** Take a step, and show the next item; or first the one with this key. No key counts meanwhile. */
  async after(step, key) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.node.setAttribute("aria-busy", true);
    try {
      this.input.value = "";
      await step?.();
      const waiting = setTimeout(() => show(this.shown, h("p.faint", `Choosing the ${noun}s that are most worth labelling…`)), 700);
      const first = key === undefined ? [...struck] : [key];
      this.present(await call("queue", { skipped: [...this.skipped], first, audit: this.isAudit }).finally(() => clearTimeout(waiting)));
    } finally {
      this.isBusy = false;
      this.node.removeAttribute("aria-busy");
    }
  }

  present(next) {
    this.item = next && adopt(next.row);
    this.suggestions = next?.suggestions.map((it) => (typeof it === "number" ? String(Number(it.toPrecision(6))) : it)) ?? [];
    this.back.disabled = this.steps.length === 0;
    this.form.hidden = !next;
    if (!next) return this.finish();
    show(this.shown,
      this.isAudit && h("p.meta", "Audit: drawn at random, and shown without suggestions"),
      h("div.item-content", itemContent(this.item)),
      next.details.length > 0 && h("details", h("summary", "Its other columns"), facts(next.details)),
      h("p.meta", h("bdi.line", data.ids === "content" ? sourceRowOf(this.item) : items.id[this.item])));
    this.list();
    this.input.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  finish() {
    const hasSkipped = this.skipped.size > 0;
    show(this.shown,
      h("p", hasSkipped ? `Only skipped ${noun}s are left.` : this.isAudit ? "The audit is complete. Its result is under “Audited accuracy”." : "Nothing is left to label."),
      h("div.actions",
        hasSkipped && action("Show what was skipped", () => this.after(() => this.skipped.clear())),
        this.isAudit && action("Open the queue", () => change({ mode: null })),
        this.steps.length > 0 && action("Back", () => this.undo())));
    this.shown.querySelector("button")?.focus({ preventScroll: true });
  }

  /** Digits choose among the suggestions, unless a label may begin with one. */
  get hasShortcuts() {
    return !this.input.value && !progress.isQuantity && !knownClasses.some((it) => /^\d/.test(it));
  }

  /** Without a suggestion, Enter must not give the first class of the alphabet. */
  list(active = this.input.value.trim() || this.suggestions.length > 0 ? 0 : -1) {
    const typed = this.input.value.trim();
    [this.listed, this.active] = [labelOptions(typed, this.suggestions).slice(0, LISTED_CLASSES), active];
    const option = (name, at) => {
      const isSuggested = !typed && at < this.suggestions.length;
      const isNewClass = typed && !progress.isQuantity && !knownClasses.includes(name) && !this.suggestions.includes(name);
      const attributes = { id: `option-${at}`, role: "option", tabindex: -1, "aria-selected": String(at === this.active), onclick: () => this.give(name) };
      return h(isSuggested || typed ? "button.suggested" : "button.other", attributes,
        isSuggested && this.hasShortcuts && at < SHORTCUTS && h("kbd", String(at + 1)), isNewClass && h("span.faint", "New class"), h("bdi.line", name),
        at === this.active && h("kbd.enter", "Enter"));
    };
    const all = this.listed.map(option);
    const leading = typed ? all.length : this.suggestions.length;
    show(this.options, h(typed ? "div" : "div.suggestions", { role: "group" }, all.slice(0, leading)), all.length > leading && h("div.others", { role: "group" }, all.slice(leading)));
    this.input.placeholder = this.listed.length > 0 ? "Choose a label, or type to find or add one" : "Type a label, and press Enter";
    this.input.setAttribute("aria-activedescendant", this.active < 0 ? "" : `option-${this.active}`);
  }

  key(event) {
    const digit = /^[1-9]$/.test(event.key) && this.hasShortcuts && this.suggestions[event.key - 1];
    const move = (step) => () => {
      this.list(clamp(this.active + step, 0, this.listed.length - 1));
      byId(`option-${this.active}`)?.scrollIntoView({ block: "nearest" });
    };
    const whenEmpty = { ArrowLeft: () => this.undo(), ArrowRight: () => this.skip(), Delete: () => this.leaveOut() };
    const act = { Enter: () => this.give(this.listed[this.active]), ArrowDown: move(1), ArrowUp: move(-1), ...(!this.input.value && whenEmpty) }[event.key];
    if (!(act || digit) || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    event.preventDefault();
    // A key that is held down would label items that nobody has seen.
    if (!event.repeat || event.key === "ArrowDown" || event.key === "ArrowUp") (act ?? (() => this.give(digit)))();
  }

  /** Do something to the shown item. `step` gets its key, and returns what undoes it. */
  decide(step) {
    const key = items.key[this.item];
    if (this.item !== null) this.after(async () => this.steps.push({ key, undo: await step(key) }));
  }

  give(label) {
    if (label === undefined) return;
    this.decide(async (key) => {
      const [saved] = await saveLabels([{ key, label }]);
      // Going back must not withdraw a label that somebody else gave first.
      return () => saved && saveLabels([{ key, label: null, was: saved.label }]);
    });
  }

  skip() {
    this.decide((key) => (this.skipped.add(key), () => this.skipped.delete(key)));
  }

  leaveOut() {
    const mark = (key, restore) => call("leave_out", { query: { keys: [key] }, restore });
    this.decide(async (key) => {
      await mark(key, false);
      this.skipped.add(key);
      show(byId("saving"), "Left out of the training tables");
      return () => (this.skipped.delete(key), mark(key, true));
    });
  }

  undo() {
    const last = this.steps.at(-1);
    if (last) this.after(async () => (await last.undo(), this.steps.pop()), last.key);
  }
}
