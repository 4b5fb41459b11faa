// The map: what it shows, and what lies under the pointer.

const HIT_RADIUS = 14; // pixels within which a pointer means a point
const RING_HIT_RADIUS = 5; // and within which it means a ringed point, which covers the others
const DOUBLE_CLICK = 300; // milliseconds
const CLOSE_ZOOM = [3, 30];
const THEME_ZOOM = 5; // at most
const CLOSE_GAP = 40; // pixels to a usual neighbour of an item that is looked at closely
const MAX_STRETCH = 1.5; // A round map is widened towards its canvas, which gives the names room.

class MapView {
  /** `picked` gets a clicked item, or null for a click on nothing. `enclosed` gets a selected area. */
  constructor({ picked, enclosed }) {
    let waiting; // A click on nothing may be half of a double click, which keeps the selection.
    function clicked(item) {
      clearTimeout(waiting);
      if (item === null) waiting = setTimeout(picked, DOUBLE_CLICK, null);
      else picked(item);
    }
    const canvas = byId("canvas");
    this.scene = { selected: null };
    this.chosen = null; // if set, other items are muted
    this.camera = new Camera(canvas, {
      moved: () => (this.hover(null), this.repaint()),
      hovered: (pixel) => this.hover(pixel),
      clicked: (pixel, radius) => clicked(this.itemAt(pixel, radius)),
      doubled: () => clearTimeout(waiting),
      enclosed: (corners) => enclosed(this.areaWithin(corners)),
    });
    this.painter = new Painter(canvas, this.camera, () => this.repaint());
    this.colouring = COLOURINGS[0];

    const planes = data.map.axes.z ? ["xy", "xz", "yz"] : ["xy"];
    byId("planes").hidden = planes.length === 1;
    const choose = (plane) => (press(plane), this.project(...plane));
    const press = choices(byId("planes"), planes, choose);
    choose(planes[0]);
    byId("captions").addEventListener("change", () => this.repaint());
    byId("zoom-in").addEventListener("click", () => this.camera.zoomBy(1.6));
    byId("zoom-out").addEventListener("click", () => this.camera.zoomBy(1 / 1.6));
    byId("zoom-fit").addEventListener("click", () => this.camera.fit());
    new ResizeObserver(() => (this.camera.measure(), this.repaint())).observe(canvas);
  }

  project(across, up) {
    const span = (axis) => extent(data.map.axes[axis]).reduce((low, high) => high - low);
    const { clientWidth, clientHeight } = byId("canvas");
    const stretch = clamp((clientWidth / clientHeight) * (span(up) / span(across)) || 1, 1, MAX_STRETCH);
    const [xs, ys] = [data.map.axes[across].map((it) => it * stretch), data.map.axes[up].map((it) => -it)];
    Object.assign(this.scene, { xs, ys });
    Object.assign(this, { stretch, plane: across + up });
    this.grid = new Grid(xs, ys, 96);
    const coarse = new Grid(xs, ys, 16);
    const named = (anchors, groups) => groups.filter(([key]) => anchors.has(key)).map(([key, name]) => [name, anchors.get(key)]);
    this.clusterAnchors = named(coarse.anchors((item) => items.cluster[item]), clusters.map((it) => [it.id, it.name]));
    this.themeAnchors = themes.length > 0 && named(new Grid(xs, ys, 6).anchors((item) => themeOf(item)?.id), themes.map((it) => [it.id, it.name]));
    this.classAnchors = classes.length > 0 && named(coarse.anchors((item) => labels.value[item]), commonClasses.map((it) => [it.value, it.name]));
    this.camera.measure(this.grid);
    this.camera.fit();
    this.restyle();
  }

  /** The plane, and the bounds in its own coordinates, of the box between two pixels. */
  areaWithin(corners) {
    const points = corners.map((it) => this.camera.toMap(...it));
    const bounds = [extent(points.map(([x]) => x / this.stretch)), extent(points.map(([, y]) => -y))].flat();
    return [this.plane, ...bounds.map((it) => Number(it.toPrecision(5)))].join();
  }

  /** Mute all items but the `chosen`, and ring the `selected` with its neighbours. Either may be null. */
  display(colouring, chosen, selected) {
    [this.colouring, this.chosen, this.scene.selected] = [colouring, chosen ? new Set(chosen) : null, selected];
    show(byId("legend"), colouring.legend());
    this.restyle();
  }

  restyle() {
    // A part of the map, such as one theme, opens into its clusters.
    const colouring = this.colouring.byTheme && this.chosen ? BY_CLUSTER : this.colouring;
    const colours = range(mapped).map((item) => (this.chosen?.has(item) === false ? MUTED : colouring.colour(item)));
    const layers = [...grouped(range(mapped), (item) => colours[item])];
    layers.sort(([a], [b]) => (b === MUTED) - (a === MUTED));
    const isHighlighted = (item) => colours[item] !== MUTED;
    const anchors = ((this.colouring.byClass && this.classAnchors) || this.clusterAnchors).filter(([, item]) => isHighlighted(item));
    const ringed = new Set(range(mapped).filter((item) => isHighlighted(item) && this.colouring.isRinged?.(item)));
    const overview = colouring.byTheme ? this.themeAnchors : null;
    Object.assign(this.scene, { colours, layers, anchors, overview, ringed, colourOf: colouring.colour, mutes: layers[0]?.[0] === MUTED });
    this.repaint();
  }

  centre(item) {
    const { xs, ys } = this.scene;
    const gaps = neighborsOf(item).map((it) => Math.hypot(xs[it.item] - xs[item], ys[it.item] - ys[item])).sort((a, b) => a - b);
    const zoom = CLOSE_GAP / this.camera.unit / (gaps[gaps.length >> 1] || Infinity);
    this.camera.look(xs[item], ys[item], clamp(zoom, ...CLOSE_ZOOM));
  }

  /** Look at most of these items. A few strays would keep the whole map in view. */
  enclose(members) {
    if (members.length === 0) return this.camera.fit();
    const [[left, right], [top, bottom]] = [this.scene.xs, this.scene.ys].map((axis) => usualSpan(Float32Array.from(members, (it) => axis[it])));
    const { width, height, unit } = this.camera;
    const zoom = (0.8 * Math.min(width / (right - left), height / (bottom - top))) / unit;
    this.camera.look((left + right) / 2, (top + bottom) / 2, Math.min(zoom, THEME_ZOOM));
  }

  repaint() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.painter.paint({ ...this.scene, captions: byId("captions").checked });
    });
  }

  /** What is painted on top comes first, so that a point that stands out can be hit among muted ones. */
  itemAt(pixel, radius = HIT_RADIUS) {
    const { colours, ringed } = this.scene;
    const nearest = (pixels, counts) => this.grid.nearest(...this.camera.toMap(...pixel), pixels / this.camera.scale, counts);
    return (
      this.painter.pictureAt(...pixel) ??
      nearest(RING_HIT_RADIUS, (item) => ringed.has(item)) ??
      nearest(RING_HIT_RADIUS, (item) => colours[item] !== MUTED) ??
      nearest(radius)
    );
  }

  hover(pixel) {
    const [tip, ring, item] = [byId("tip"), byId("ring"), pixel && this.itemAt(pixel)];
    tip.hidden = ring.hidden = item === null;
    byId("canvas").classList.toggle("on-item", item !== null);
    if (item === null) return;
    if (item !== this.hovered) {
      const words = hasThumbnails ? [picture(item), h("bdi.meta.line", items.id[item])] : items.text ? itemPreview(item) : itemContent(item);
      show(tip, words, isLabelled(item) && h("span.text", labelFact(item)), h("span.meta", tag(items.cluster[item], true)));
    }
    this.hovered = item;
    const [x, y] = this.camera.toScreen(this.scene.xs[item], this.scene.ys[item]);
    const beside = (spot, size, room) => `${Math.max(4, spot + 14 + size < room ? spot + 14 : spot - 14 - size)}px`;
    Object.assign(ring.style, { left: `${x}px`, top: `${y}px` });
    Object.assign(tip.style, {
      left: beside(x, tip.offsetWidth, this.camera.width),
      top: beside(y, tip.offsetHeight, this.camera.height),
    });
  }
}
