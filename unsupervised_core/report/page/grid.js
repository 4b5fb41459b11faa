// A spatial index: the points by square cell, so that a hover looks at a few of them.

const extent = (values) =>
  values.reduce(([low, high], it) => [Math.min(low, it), Math.max(high, it)], [Infinity, -Infinity]);

class Grid {
  constructor(xs, ys, cells) {
    [[this.left, this.right], [this.top, this.bottom]] = [extent(xs), extent(ys)];
    Object.assign(this, { xs, ys, cells });
    this.side = Math.max(this.right - this.left, this.bottom - this.top) / cells || 1;
    this.members = range(cells * cells).map(() => []);
    xs.forEach((x, point) => this.members[this.cell(ys[point] - this.top) * cells + this.cell(x - this.left)].push(point));
  }

  cell(offset) {
    return Math.max(0, Math.min(this.cells - 1, Math.floor(offset / this.side)));
  }

  /** The nearest point within a radius that passes a test, or null. */
  nearest(x, y, radius, counts = () => true) {
    let [best, least] = [null, radius ** 2];
    for (let row = this.cell(y - radius - this.top); row <= this.cell(y + radius - this.top); row++) {
      for (let column = this.cell(x - radius - this.left); column <= this.cell(x + radius - this.left); column++) {
        for (const point of this.members[row * this.cells + column]) {
          const square = (this.xs[point] - x) ** 2 + (this.ys[point] - y) ** 2;
          if (square < least && counts(point)) [best, least] = [point, square];
        }
      }
    }
    return best;
  }

  /** For each group, a point amid the largest patch of its points. */
  anchors(groupOf) {
    const fullest = new Map();
    for (const cell of this.members) {
      for (const [group, points] of grouped(cell, groupOf)) {
        if (points.length > (fullest.get(group)?.length ?? 0)) fullest.set(group, points);
      }
    }
    const mean = (points) => [this.xs, this.ys].map((axis) => points.reduce((sum, it) => sum + axis[it], 0) / points.length);
    const away = (point, [x, y]) => Math.hypot(this.xs[point] - x, this.ys[point] - y);
    const middle = ([group, points]) => {
      let spot = mean(fullest.get(group));
      for (const _ of range(2)) spot = mean(points.filter((it) => away(it, spot) <= 2 * this.side));
      return [group, points.reduce((best, it) => (away(it, spot) < away(best, spot) ? it : best))];
    };
    return new Map([...grouped(range(this.xs.length), groupOf)].map(middle));
  }
}
