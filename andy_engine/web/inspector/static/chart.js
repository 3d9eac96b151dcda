// Context size and spend by turn. A long session is drawn as the extremes of each pixel's turns.

import { dollars, fill, h, short, whole } from "./common.js";

const [HEIGHT, TOP, BOTTOM, SIDE] = [132, 14, 112, 58];
const MARKS = { masked: "mask", checkpoint: "checkpoint", handed_off: "handoff", cleared: "cleared" };

export class Chart {
  constructor(go) {
    Object.assign(this, { refs: [], context: [], tokens: [], cost: [], marks: [], selected: null });
    const turnUnder = (event) => this.indexAt(event.clientX - this.plot.getBoundingClientRect().x);
    this.plot = h("svg", {
      height: HEIGHT,
      role: "img",
      "aria-label": "Context size and spend by turn",
      onclick: (event) => this.refs.length && go(this.refs[turnUnder(event)]),
      onpointermove: (event) => this.describe(turnUnder(event)),
      onpointerleave: () => this.describe(null),
    });
    [this.legend, this.readout] = [h("span.legend"), h("span.readout")];
    this.node = h("figure.chart", h("figcaption", this.legend, this.readout), this.plot);
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  extend(start, outline) {
    const kept = Math.max(this.refs.length - 1, 0);
    for (const name of ["refs", "context", "tokens", "cost"]) {
      this[name] = this[name].slice(0, kept).concat(outline[name]);
    }
    this.marks = this.marks.filter(([ref]) => ref < start).concat(outline.marks);
    this.isPriced = this.cost.some(Boolean);
    let sum = 0;
    this.spent = (this.isPriced ? this.cost : this.tokens).map((each) => (sum += each));
    this.draw();
  }

  // The number of the turn that has begun by this entry.
  turnAt(ref) {
    let [low, high] = [0, this.refs.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.refs[middle] <= ref) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  select(ref) {
    this.selected = ref;
    this.draw();
  }

  x(index) {
    return SIDE + ((index + 0.5) / this.refs.length) * this.span;
  }

  indexAt(x) {
    const index = Math.floor(((x - SIDE) / this.span) * this.refs.length);
    return Math.min(Math.max(index, 0), this.refs.length - 1);
  }

  amount(spent) {
    return this.isPriced ? dollars(spent) : short(spent);
  }

  describe(hovered) {
    const index = hovered ?? (this.selected == null ? -1 : this.turnAt(this.selected) - 1);
    if (index < 0) return fill(this.readout);
    const sent = this.context[index] == null ? "no reply" : `${whole(this.context[index])} tokens sent`;
    fill(this.readout, h("b", `Turn ${whole(index + 1)}`), ` · ${sent} · ${this.amount(this.spent[index])} so far`);
  }

  draw() {
    const turns = this.refs.length;
    this.span = this.node.clientWidth - 2 * SIDE;
    if (!turns || this.span <= 0) return;
    const most = this.context.reduce((a, b) => Math.max(a, b), 1);
    const total = this.spent.at(-1);
    const [left, right] = [SIDE, SIDE + this.span];
    const context = this.points(this.context, most);
    const label = (x, y, anchor, text, tone = "") => h(`text.${tone}`, { x, y, "text-anchor": anchor }, text);
    const upright = (tone, x, y1) => h(`line.${tone}`, { x1: x, x2: x, y1, y2: BOTTOM });
    const step = 10 ** Math.floor(Math.log10(turns)) * (String(turns)[0] < 3 && turns > 9 ? 0.5 : 1);
    const ticks = Array.from({ length: Math.floor(turns / step) }, (_, n) => (n + 1) * step);
    const marked = new Set(this.marks.map(([ref, kind]) => `${kind} ${Math.round(this.x(this.turnAt(ref) - 0.5))}`));
    const chosen = this.selected == null ? 0 : this.turnAt(this.selected);
    fill(
      this.plot,
      [TOP, (TOP + BOTTOM) / 2, BOTTOM].map((y) => h("line.grid", { x1: left, x2: right, y1: y, y2: y })),
      context.length && [
        h("path.area", { d: `M${context[0][0]},${BOTTOM}L${context.join("L")}V${BOTTOM}Z` }),
        h("path.context", { d: `M${context.join("L")}h0.01` }),
      ],
      h("path.spend", { d: `M${this.points(this.spent, total || 1).join("L")}h0.01` }),
      [...marked].map((each) => each.split(" ")).map(([kind, x]) => {
        const isTall = kind !== "masked" && marked.size < this.span / 12;
        return upright(`mark.${kind}`, x, isTall ? TOP : BOTTOM - (kind === "masked" ? 7 : 13));
      }),
      chosen && upright("chosen", this.x(chosen - 1), TOP - 8),
      label(left - 8, TOP + 4, "end", short(most), "context"),
      label(left - 8, BOTTOM + 4, "end", "0"),
      label(right + 8, TOP + 4, "start", this.amount(total), "spend"),
      ticks.map((turn) => label(this.x(turn - 1), HEIGHT - 4, "middle", whole(turn))),
    );
    const kinds = Object.keys(MARKS).filter((kind) => this.marks.some((mark) => mark[1] === kind));
    fill(
      this.legend,
      h("span.key.context", "context, in tokens"),
      h("span.key.spend", this.isPriced ? "cost so far" : "tokens spent so far"),
      kinds.map((kind) => h(`span.key.${kind}`, MARKS[kind])),
    );
    this.describe(null);
  }

  points(values, most) {
    const byPixel = new Map();
    values.forEach((value, index) => {
      if (value == null) return;
      const [x, y] = [Math.round(this.x(index)), BOTTOM - (value / most) * (BOTTOM - TOP)];
      const [high, low] = byPixel.get(x) ?? [y, y];
      byPixel.set(x, [Math.min(high, y), Math.max(low, y)]);
    });
    return [...byPixel].flatMap(([x, ys]) => [...new Set(ys)].map((y) => [x, y.toFixed(1)]));
  }
}
