// Label a page of items with one class: strike or correct the wrong ones, and confirm the rest.

const OTHER_CLASSES = 3; // that an item offers for a correction
const TILE_SIDE = 320; // pixels

class Bulk {
  constructor() {
    this.node = h("div.bulk", { onkeydown: (event) => this.key(event) });
    this.skipped = new Set(); // keys of the pages that were skipped
    this.passed = new Set(); // classes that have had their turn
    // Only what has been on the screen can be confirmed.
    this.observer = new IntersectionObserver((entries) => {
      for (const card of this.cards) card.isSeen ||= entries.some((it) => it.target === card.node && it.intersectionRatio >= 0.5);
      this.count();
    }, { threshold: 0.5, rootMargin: "-48px 0px -56px 0px" });
  }

  async after(step) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.node.setAttribute("aria-busy", true);
    try {
      await step?.();
      if (!this.cards) show(this.node, h("p.faint", "Making a page…"));
      const query = view.selected ? currentQuery() : null;
      const label = (query && this.input?.value.trim()) || view.class || null;
      this.present(await call("page", { label, query, skipped: [...skipped, ...struck, ...this.skipped], passed: [...this.passed] }));
    } finally {
      this.isBusy = false;
      this.node.removeAttribute("aria-busy");
    }
  }

  present(page) {
    this.observer.disconnect();
    if (this.passed.has(page?.label)) this.passed.clear();
    if (page?.label) this.passed.add(page.label);
    this.cards = page?.rows.map((row, at) => this.card(adopt(row), page.suggestions[at].filter((it) => typeof it === "string" && it !== page.label))) ?? [];
    const others = (view.class || view.selected) && action("Go on with other classes", () => change({ class: null, selected: null }));
    if (this.cards.length === 0) {
      const why = page ? `No ${noun} here is left without a label.` : `Pages are made from predicted classes. Label a few ${noun}s in the queue first, or choose “Label these” on any cluster or search.`;
      return show(this.node, h("p.faint", why), h("div.actions", others, action("Open the queue", () => change({ mode: null, class: null, selected: null }))));
    }
    this.input = h("input", { type: "text", value: page.label, list: "page-classes", placeholder: "Their label", "aria-label": "Their label", autocomplete: "off", oninput: () => this.count() });
    this.confirm = h("button.primary", { onclick: () => this.save() });
    const skip = () => this.after(() => this.cards.forEach((it) => this.skipped.add(items.key[it.item])));
    show(this.node,
      h("div.question", h("h3", "Label these as"), this.input, others),
      h("datalist", { id: "page-classes" }, knownClasses.map((value) => h("option", { value }))),
      h("p.meta", "Strike what is wrong with a click or Space, or choose its right class. Arrows move, and Enter confirms the rest."),
      h(hasThumbnails ? "div.sheet.of-pictures" : "div.sheet", this.cards.map((it) => it.node)),
      h("div.buttons", action("Skip page", skip), this.confirm));
    for (const it of this.cards) this.observer.observe(it.node);
    this.count();
    scrollTo(0, 0);
    (page.label ? this.cards[0].toggle : this.input).focus({ preventScroll: true });
  }

  /** A card's `answer` is undefined for the page's class, null if it is struck, or another class. */
  card(item, suggestions) {
    const card = { item, others: suggestions.slice(0, OTHER_CLASSES) };
    card.choose = (answer) => {
      card.answer = card.answer === answer || (answer === null && card.answer) ? undefined : answer;
      card.node.dataset.answer = card.answer === undefined ? "same" : card.answer === null ? "struck" : "other";
      card.toggle.setAttribute("aria-pressed", card.answer !== undefined);
      chips.forEach((it, at) => it.setAttribute("aria-pressed", card.others[at] === card.answer));
      this.count();
    };
    const chips = card.others.map((name, at) =>
      h("button.chip", { tabindex: -1, title: name, "aria-pressed": "false", onclick: () => (card.choose(name), card.toggle.focus()) }, h("kbd", String(at + 1)), h("bdi.line", name)));
    card.toggle = h("button.item", { "aria-pressed": "false", onclick: () => card.choose(null) }, hasThumbnails ? picture(item, TILE_SIDE) : itemPreview(item));
    card.node = h("div.candidate", card.toggle, h("div.chips", chips));
    return card;
  }

  count() {
    const [same, other] = [(it) => it === undefined, (it) => it].map((test) => this.cards.filter((it) => test(it.answer)).length);
    const unseen = this.cards.filter((it) => !it.isSeen).length;
    show(this.confirm, unseen > 0 ? `See ${unseen} more ↓` : `Confirm ${same}${other ? `, correct ${other}` : ""}`, h("kbd", "Enter"));
    this.confirm.disabled = !this.input.value.trim();
  }

  save() {
    const [label, unseen] = [this.input.value.trim(), this.cards.find((it) => !it.isSeen)];
    if (!label) return this.input.focus();
    if (unseen) {
      unseen.node.scrollIntoView({ block: "start" });
      return unseen.toggle.focus({ preventScroll: true });
    }
    const answers = this.cards.map(({ item, answer }) => ({ key: items.key[item], label: answer === undefined ? label : answer }));
    this.after(async () => {
      const given = answers.filter((it) => it.label !== null);
      const rows = await saveLabels(given);
      for (const it of answers) if (it.label === null) struck.add(it.key);
      const values = rows.map((it) => ({ key: it.key, label: null, was: it.label }));
      if (values.length > 0) pushUndo({ text: `the page of ${counted(values.length, "label")}`, method: "save", values });
    });
  }

  key(event) {
    const at = this.cards?.findIndex((it) => it.toggle === event.target) ?? -1;
    if (event.ctrlKey || event.metaKey || event.altKey || this.isBusy) return;
    if (event.key === "Enter" && event.target === this.input) return event.preventDefault(), this.cards[0].toggle.focus();
    if (at < 0) return;
    const columns = this.cards.filter((it) => it.node.offsetTop === this.cards[0].node.offsetTop).length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const other = this.cards[at].others[event.key - 1];
    if (step) this.cards[at + step]?.toggle.focus();
    else if (other !== undefined) this.cards[at].choose(other);
    else if (event.key !== "Enter") return;
    else if (!event.repeat) this.save();
    event.preventDefault();
  }
}
