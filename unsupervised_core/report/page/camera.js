// Which part of the map shows, and the wheel, pointers and keys that change it.

const MAX_ZOOM = 400;
const MARGIN = hasThumbnails ? 50 : 36; // pixels around the whole map
const CLICK_TOLERANCE = 4; // pixels that a pointer may move during a click

class Camera {
  constructor(canvas, { moved, hovered, clicked, doubled, enclosed }) {
    Object.assign(this, { canvas, moved, hovered, clicked, enclosed, pointers: new Map() });
    byId("select-area").addEventListener("click", () => this.setSelecting(!this.isSelecting));
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.slide(event));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", (event) => this.pointers.delete(event.pointerId));
    canvas.addEventListener("pointerleave", () => hovered(null));
    canvas.addEventListener("dblclick", (event) => (doubled(), this.zoomBy(2, event.offsetX, event.offsetY)));
    canvas.addEventListener("keydown", (event) => this.key(event));
  }

  /** Take the canvas's size and the map's bounds. */
  measure(bounds = this.bounds) {
    [this.bounds, this.width, this.height] = [bounds, this.canvas.clientWidth, this.canvas.clientHeight];
    const fit = (pixels, span) => Math.max(1, pixels - 2 * MARGIN) / (span || bounds.side);
    this.unit = Math.min(fit(this.width, bounds.right - bounds.left), fit(this.height, bounds.bottom - bounds.top));
  }

  get scale() {
    return this.unit * this.zoom;
  }

  toScreen(x, y) {
    return [this.width / 2 + (x - this.x) * this.scale, this.height / 2 + (y - this.y) * this.scale];
  }

  toMap(x, y) {
    return [this.x + (x - this.width / 2) / this.scale, this.y + (y - this.height / 2) / this.scale];
  }

  look(x, y, zoom) {
    const { left, right, top, bottom } = this.bounds;
    [this.x, this.y, this.zoom] = [clamp(x, left, right), clamp(y, top, bottom), clamp(zoom, 1, MAX_ZOOM)];
    this.canvas.classList.toggle("zoomed", this.zoom > 1);
    this.moved();
  }

  fit() {
    this.look((this.bounds.left + this.bounds.right) / 2, (this.bounds.top + this.bounds.bottom) / 2, 1);
  }

  pan(right, down) {
    this.look(this.x + right / this.scale, this.y + down / this.scale, this.zoom);
  }

  /** Zoom, and keep what lies at a pixel in its place. */
  zoomBy(factor, atX = this.width / 2, atY = this.height / 2) {
    const zoom = Math.min(MAX_ZOOM, this.zoom * factor);
    if (zoom <= 1) return this.fit();
    const [x, y] = this.toMap(atX, atY);
    this.look(x + ((this.x - x) * this.zoom) / zoom, y + ((this.y - y) * this.zoom) / zoom, zoom);
  }

  wheel(event) {
    if (this.zoom === 1 && event.deltaY >= 0 && !event.ctrlKey) return; // The reader is scrolling past.
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 4 : 1);
    this.zoomBy(Math.exp(-pixels / 400), event.offsetX, event.offsetY);
  }

  /** While selecting, a drag draws a box and does not move the map. */
  setSelecting(isSelecting) {
    [this.isSelecting, this.corner, byId("area").hidden] = [isSelecting, null, true];
    byId("select-area").setAttribute("aria-pressed", isSelecting);
    this.canvas.classList.toggle("selecting", isSelecting);
  }

  drawBox(to) {
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => extent([this.corner[axis], to[axis]]));
    byId("area").hidden = false;
    Object.assign(byId("area").style, { left: `${left}px`, top: `${top}px`, width: `${right - left}px`, height: `${bottom - top}px` });
  }

  press(event) {
    if (event.button) return;
    this.corner = this.isSelecting || event.shiftKey ? [event.offsetX, event.offsetY] : null;
    this.canvas.setPointerCapture(event.pointerId);
    this.travelled = this.pointers.size ? Infinity : 0;
    this.pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
  }

  slide(event) {
    const [before, now] = [this.pointers.get(event.pointerId), [event.offsetX, event.offsetY]];
    if (!before) return this.hovered(now);
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    const other = [...this.pointers.values()].find((it) => it !== before);
    this.pointers.set(event.pointerId, now);
    this.travelled += apart(before, now);
    if (this.corner) this.drawBox(now);
    else if (other) this.zoomBy(apart(now, other) / apart(before, other) || 1, ...other);
    else if (this.travelled > CLICK_TOLERANCE) this.pan(before[0] - now[0], before[1] - now[1]);
  }

  release(event) {
    if (!this.pointers.delete(event.pointerId)) return;
    if (this.travelled <= CLICK_TOLERANCE) this.clicked([event.offsetX, event.offsetY]);
    else if (this.corner) this.enclosed([this.corner, [event.offsetX, event.offsetY]]);
    this.setSelecting(false);
  }

  key(event) {
    const step = 40;
    const action = {
      ArrowLeft: () => this.pan(-step, 0),
      ArrowRight: () => this.pan(step, 0),
      ArrowUp: () => this.pan(0, -step),
      ArrowDown: () => this.pan(0, step),
      "+": () => this.zoomBy(1.5),
      "=": () => this.zoomBy(1.5),
      "-": () => this.zoomBy(1 / 1.5),
      0: () => this.fit(),
      s: () => this.enclosed([[0, 0], [this.width, this.height]]),
      Enter: () => this.clicked([this.width / 2, this.height / 2], Infinity),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
