// Paint a scene: the points, then the selection, then names or pictures where they have room.

const LABEL_LENGTH = 30;
const LINE = 14; // pixels
const CLUSTER_ZOOM = 1.5; // From here on the names are those of clusters, not of themes.
const PICTURE_ZOOM = 2; // From here on any item may show its picture, not just one a cluster.

/** A long name breaks at its commas. */
function linesOf(name) {
  const cut = (letters) => (letters.length > LABEL_LENGTH ? `${letters.slice(0, LABEL_LENGTH - 1).join("")}…` : letters.join(""));
  return (name.length > LABEL_LENGTH ? name.split(", ").slice(0, 3) : [name]).map((it) => cut([...it]));
}

class Painter {
  constructor(canvas, camera, repaint) {
    Object.assign(this, { canvas, camera, repaint, context: canvas.getContext("2d"), images: new Map() });
  }

  paint(scene) {
    const { canvas, camera, context } = this;
    const [width, height] = [camera.width, camera.height].map((it) => Math.round(it * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, camera.width, camera.height);
    const { color, backgroundColor, fontFamily } = getComputedStyle(canvas);
    Object.assign(this, { scene, foreground: color, background: backgroundColor, boxes: [], taken: new Set() });
    context.font = `500 12px ${fontFamily}`;
    this.points();
    this.rings();
    if (scene.selected !== null) this.links(scene.selected);
    if (scene.captions) this.captions();
    if (scene.selected !== null) this.mark(scene.selected, 6.5);
  }

  at(item) {
    return this.camera.toScreen(this.scene.xs[item], this.scene.ys[item]);
  }

  shows(x, y) {
    return x >= 0 && y >= 0 && x < this.camera.width && y < this.camera.height;
  }

  get radius() {
    const { width, height, zoom } = this.camera;
    return Math.min(5, Math.max(1.1, Math.sqrt((width * height) / mapped) / (mapped < 3000 ? 6 : 4.5)) * zoom ** 0.45);
  }

  points() {
    const { context, scene, camera } = this;
    const { width, height, scale } = camera;
    const [left, top] = camera.toScreen(0, 0);
    const usual = this.radius;
    // The fewer points are highlighted, the larger they are drawn.
    const highlighted = scene.mutes ? Math.max(usual, clamp(30 / Math.sqrt(mapped - scene.layers[0][1].length), 2.2, 5.5)) : usual;
    const painted = new Uint8Array(width * height); // the last layer on each pixel, from 1
    for (const [layer, [colour, members]] of scene.layers.entries()) {
      const isMuted = colour === MUTED;
      const radius = isMuted ? usual : highlighted;
      [context.fillStyle, context.globalAlpha] = [colour, isMuted ? 0.3 : 0.85];
      for (const item of members) {
        const x = left + scene.xs[item] * scale;
        const y = top + scene.ys[item] * scale;
        const pixel = (y | 0) * width + (x | 0);
        if (!this.shows(x, y) || painted[pixel] === layer + 1) continue;
        painted[pixel] = layer + 1;
        if (radius < 1.9) {
          context.fillRect(x - radius * 0.9, y - radius * 0.9, radius * 1.8, radius * 1.8); // several times faster
        } else {
          context.beginPath();
          context.arc(x, y, radius, 0, 2 * Math.PI);
          context.fill();
        }
      }
    }
    context.globalAlpha = 1;
  }

  /** Few ringed points are drawn large. Many would hide the rest, and so keep the usual size. */
  rings() {
    const { context, scene, camera } = this;
    const room = Math.sqrt((camera.width * camera.height) / scene.ringed.size) * camera.zoom; // pixels between them
    const radius = clamp(room / 10, this.radius + 0.3, Math.max(3.5, this.radius + 1));
    [context.strokeStyle, context.lineWidth] = [this.foreground, Math.min(1.25, radius / 3)];
    for (const item of scene.ringed) {
      if (this.shows(...this.at(item))) this.disc(item, radius);
    }
  }

  disc(item, radius) {
    const { context } = this;
    context.fillStyle = this.scene.colourOf(item);
    context.beginPath();
    context.arc(...this.at(item), radius, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }

  links(item) {
    const { context } = this;
    const others = neighborsOf(item).map((it) => it.item);
    [context.strokeStyle, context.lineWidth, context.globalAlpha] = [this.foreground, 1, 0.4];
    context.beginPath();
    for (const other of others) {
      context.moveTo(...this.at(item));
      context.lineTo(...this.at(other));
    }
    context.stroke();
    context.globalAlpha = 1;
    others.forEach((other) => this.mark(other, 4));
    for (const it of [item, ...others]) this.claim(...this.at(it), 12, 12, -Infinity);
  }

  mark(item, radius) {
    [this.context.strokeStyle, this.context.lineWidth] = [this.foreground, radius / 3];
    this.disc(item, radius);
  }

  /** Reserve a box around a point for a caption, unless an earlier box lies within `gap` of it. */
  claim(x, y, width, height, gap, item) {
    const clashes = (it) => Math.abs(it.x - x) < (it.width + width) / 2 + gap && Math.abs(it.y - y) < (it.height + height) / 2 + gap;
    return !this.boxes.some(clashes) && this.boxes.push({ x, y, width, height, item }) > 0;
  }

  /** The item whose picture covers a pixel. */
  pictureAt(x, y) {
    const covers = (it) => it.item != null && Math.abs(it.x - x) < it.width / 2 && Math.abs(it.y - y) < it.height / 2;
    return this.boxes?.find(covers)?.item;
  }

  captions() {
    const { scene } = this;
    const isOverview = scene.overview && this.camera.zoom < CLUSTER_ZOOM;
    if (isOverview) this.context.font = this.context.font.replace("500", "700");
    for (const [name, item] of isOverview ? scene.overview : []) this.name(name, item, 2);
    for (const [name, item] of scene.anchors) {
      if (hasThumbnails) this.tile(item);
      else if (!isOverview) this.name(name, item, scene.mutes ? 4 : 20);
    }
    if (!hasThumbnails || this.camera.zoom < PICTURE_ZOOM) return;
    for (let item = 0; item < mapped; item++) if (scene.colours[item] !== MUTED) this.tile(item);
  }

  name(name, item, gap) {
    const { context, camera } = this;
    const [spot, y] = this.at(item);
    if (!this.shows(spot, y) || !this.isFirstInCell(item, 24)) return;
    const lines = linesOf(escapeControls(name));
    const [width, height] = [Math.max(...lines.map((it) => context.measureText(it).width)) + 12, LINE * lines.length + 4];
    const x = Math.max(width / 2 + 2, Math.min(camera.width - width / 2 - 2, spot));
    const top = hasThumbnails || y - 6 - height < 0 ? y + 6 : y - 6 - height;
    if (!this.claim(x, top + height / 2, width, height, gap)) return;
    [context.fillStyle, context.globalAlpha] = [this.background, 0.8];
    context.beginPath();
    context.roundRect(x - width / 2, top, width, height, 5);
    context.fill();
    Object.assign(context, { fillStyle: this.foreground, globalAlpha: 1, textAlign: "center", textBaseline: "middle" });
    lines.forEach((it, at) => context.fillText(it, x, top + 2.5 + LINE * (at + 0.5)));
  }

  /** Allow one caption a grid cell. This rejects most candidates more cheaply than testing every box. */
  isFirstInCell(item, side) {
    const [column, row] = [this.scene.xs, this.scene.ys].map((it) => Math.floor((it[item] * this.camera.scale) / side));
    const cell = column * 1e7 + row;
    return !this.taken.has(cell) && this.taken.add(cell);
  }

  tile(item) {
    const { context, camera } = this;
    const side = Math.min(72, Math.max(26, camera.width / 24) * camera.zoom ** 0.25);
    const [x, spot] = this.at(item);
    const y = camera.zoom < PICTURE_ZOOM ? spot - side * 0.75 : spot; // clear of the cluster's points
    if (items.picture[item] < 0 || !this.shows(x, y)) return;
    if (!this.isFirstInCell(item, side / 3) || !this.claim(x, y, side, side, 4, item)) return;
    if (!this.images.has(item)) {
      this.images.set(item, Object.assign(new Image(), { onload: this.repaint, src: pictureOf(item) }));
    }
    const image = this.images.get(item);
    if (!image.naturalWidth) return;
    const cut = Math.min(image.naturalWidth, image.naturalHeight);
    [context.fillStyle, context.imageSmoothingEnabled] = [this.scene.colours[item], cut > side / 2];
    context.beginPath();
    context.roundRect(x - side / 2 - 2, y - side / 2 - 2, side + 4, side + 4, 4);
    context.fill();
    const corner = [(image.naturalWidth - cut) / 2, (image.naturalHeight - cut) / 2];
    context.drawImage(image, ...corner, cut, cut, x - side / 2, y - side / 2, side, side);
  }
}
