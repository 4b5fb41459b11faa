// Line charts and sparklines, as SVG.

/** Round values that enclose a span, about four steps apart. */
function ticks(low, high, least = 0) {
  const rough = Math.max((high - low) / 4, least) || 0.1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((it) => it * power >= rough);
  const first = Math.floor(low / step);
  return range(Math.max(2, Math.ceil(high / step) - first + 1)).map((at) => (first + at) * step);
}

function sparkline(values, tint) {
  const [width, height, top] = [100, 22, Math.max(...values, 1)];
  const bottom = Math.min(...values, 0.8 * top); // so that a small change looks small
  const points = values.map((it, at) => [1 + (at * (width - 2)) / (values.length - 1 || 1), height - 2 - ((it - bottom) / (top - bottom)) * (height - 4)]);
  const about = `Sizes: ${values.slice(-10).map(number).join(", ")}`;
  return svg("svg", { class: "spark", width, height, role: "img", tint }, svg("title", {}, about), svg("polyline", { points: points.join(" ") }));
}

/** Draw series of values over the positions `xs`, and again whenever the node's width changes. */
function lineChart(node, { about, xs, labels, series, levels, marked }) {
  const [height, left, right, top, bottom] = [260, 52, 46, 26, 30];
  function draw(width) {
    const x = (at) => left + 16 + ((xs[at] - xs[0]) / (xs.at(-1) - xs[0] || 1)) * (width - left - right - 16);
    const y = (value) => top + ((levels.at(-1) - value) / (levels.at(-1) - levels[0])) * (height - top - bottom);
    const text = (x, y, anchor, words, kind) => svg("text", { x, y, "text-anchor": anchor, class: kind }, words);
    const rules = levels.map((it) => [
      svg("line", { x1: left, x2: width, y1: y(it), y2: y(it) }),
      text(left - 8, y(it) + 4, "end", number(it)),
    ]);
    let taken = Infinity;
    const captions = range(xs.length).reverse().map((at) => {
      const half = 3.6 * labels[at].length + 6;
      if (x(at) + half > taken) return null;
      taken = x(at) - half;
      return text(x(at), height - 6, "middle", labels[at]);
    });
    const dot = (name, value, at) =>
      svg("circle", { cx: x(at), cy: y(value), r: at === marked ? 5 : xs.length > 30 ? 2 : 3.5, class: at === marked && "marked" },
        svg("title", {}, `${name}, ${labels[at]}: ${number(value)}`));
    const lines = series.map(({ name, tint, values }) =>
      svg("g", { tint },
        svg("polyline", { points: values.map((it, at) => [x(at), y(it)]).join(" ") }),
        values.map((it, at) => dot(name, it, at))));
    const mark = marked >= 0 && text(x(marked), y(series[0].values[marked]) - 12, "middle", `${labels[marked]}, chosen`, "strong");
    show(frame, svg("svg", { width, height, role: "img", "aria-label": about }, rules, captions, lines, mark));
  }
  const frame = h("div");
  frame.style.height = `${height}px`;
  node.prepend(frame);
  new ResizeObserver(([{ contentRect }]) => draw(contentRect.width)).observe(frame);
}
