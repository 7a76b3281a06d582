// A stack of uPlot charts on one time axis: the score, then the signals. See charts.py for the data.
"use strict";

// Each kind of band has its own hatching and label, so none is told by colour alone.
const BANDS = {
  machine: { label: "Machine fault", colour: "#d92d20", hatch: "" },
  sensor: { label: "Sensor fault", colour: "#d97706", hatch: "M0 0L8 8" },
  "no-data": { label: "No data", colour: "#7c3aed", hatch: "M0 8L8 0" },
  stopped: { label: "Stopped", colour: "#667085", hatch: "M0 4H8" },
  learning: { label: "Learning", colour: "#0e90c0", hatch: "M3 4H5" },
};
const INK = { line: "#2563a8", score: "#1d2939", limit: "#d92d20", mark: "#067647", axis: "#5b6779" };
const FONT = "12px system-ui, sans-serif";
const DAY = "\n{D} {MMM}";
const TICKS = [ // seconds between ticks; the label; the label when the year, month or day changes
  [365 * 86400, "{YYYY}"],
  [28 * 86400, "{MMM}", "\n{YYYY}"],
  [86400, "{D} {MMM}", "\n{YYYY}"],
  [60, "{HH}:{mm}", `${DAY} {YYYY}`, null, DAY],
  [1, "{HH}:{mm}:{ss}", `${DAY} {YYYY}`, null, DAY],
  [0, "{mm}:{ss}.{fff}", `${DAY} {HH}h`, null, DAY],
].map((tick) => [...Array.from({ length: 8 }, (_, i) => tick[i] ?? null), 1]);

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function short(value) {
  return String(Number(value.toPrecision(5)));
}

function paintBand(context, kind, left, top, width, height) {
  const { colour, hatch } = BANDS[kind];
  context.fillStyle = colour + (hatch ? "14" : "26");
  context.fillRect(left, top, width, height);
  BANDS[kind].tile ??= hatchTile(colour, hatch);
  context.fillStyle = context.createPattern(BANDS[kind].tile, "repeat");
  context.fillRect(left, top, width, height);
}

function hatchTile(colour, hatch) {
  const size = Math.round(8 * devicePixelRatio);
  const tile = Object.assign(element("canvas", ""), { width: size, height: size });
  const pen = tile.getContext("2d");
  pen.scale(size / 8, size / 8);
  pen.strokeStyle = `${colour}55`;
  pen.stroke(new Path2D(hatch));
  return tile;
}

class Charts {
  // `load(range)` gives the data for {start, end}, or for the whole view when range is null.
  constructor(section, load) {
    Object.assign(this, { load, range: null, plots: [], asked: 0, key: `sync-${Math.random()}` });
    this.shown = Number(section.dataset.first ?? 9);
    this.focus = Number(new URLSearchParams(section.dataset.chart).get("episode"));
    this.root = document.body.dataset.root ?? "";
    this.legend = element("div", "legend");
    this.stack = element("div", "stack");
    this.more = this.button("", "", () => { this.shown = Infinity; this.draw(); });
    this.reset = this.button("Reset", "Show the whole time again", () => this.show(null));
    const tools = element("div", "spans");
    tools.append(
      this.button("‹", "Earlier", () => this.move(-0.5, 1)),
      this.button("+", "Zoom in; or drag across a chart", () => this.move(0, 0.4)),
      this.button("−", "Zoom out", () => this.move(0, 2.5)),
      this.button("›", "Later", () => this.move(0.5, 1)),
      this.reset,
    );
    section.querySelector(".heading").append(tools);
    section.append(this.stack, this.legend, this.more);
    this.more.hidden = true;
    new ResizeObserver(() => {
      for (const plot of this.plots) plot.setSize({ width: this.stack.clientWidth, height: plot.height });
    }).observe(this.stack);
    this.show(null);
  }

  button(text, title, onclick) {
    return Object.assign(element("button", "", text), { title, ariaLabel: title || null, onclick });
  }

  move(shift, zoom) {
    const { start, end } = this.data;
    const middle = (start + end) / 2 + shift * (end - start);
    const half = Math.min(Math.max((zoom * (end - start)) / 2, 0.001), 1e9);
    this.show({ start: middle - half, end: middle + half });
  }

  async show(range) {
    const turn = ++this.asked;
    this.range = range;
    const data = await this.load(range);
    if (turn !== this.asked) return; // a later request has overtaken this one
    this.data = data;
    this.draw();
  }

  refresh() {
    if (!this.range && !this.stack.matches(":active")) return this.show(null);
  }

  draw() {
    const filled = this.data.panels.filter((panel) => panel.data[0].length);
    const panels = filled.slice(0, this.shown);
    const old = this.plots;
    const boxes = panels.map(() => element("div", "panel"));
    // The old charts go only once the new ones stand, or the page would jump.
    this.plots = panels.map((panel, i) => this.plot(boxes[i], panel, i === 0 || i === panels.length - 1));
    this.stack.replaceChildren(...boxes);
    for (const plot of old) plot.destroy();
    if (!panels.length) this.stack.append(element("p", "empty", "There is no data for this time."));
    if (this.data.hidden && panels.length === filled.length) {
      this.stack.append(element("p", "quiet", `${this.data.hidden} more signals are not shown.`));
    }
    this.more.textContent = `Show all signals (${filled.length - panels.length} more)`;
    this.more.hidden = panels.length === filled.length;
    this.reset.disabled = !this.range;
    this.drawLegend();
  }

  drawLegend() {
    const kinds = Object.keys(BANDS).filter((kind) => this.plots.length && this.data.bands.some((b) => b.kind === kind));
    this.legend.replaceChildren(...kinds.map((kind) => {
      const swatch = Object.assign(element("canvas", ""), { width: 24, height: 16 });
      paintBand(swatch.getContext("2d"), kind, 0, 0, 24, 16);
      const entry = element("span", "", BANDS[kind].label);
      entry.prepend(swatch);
      return entry;
    }));
  }

  plot(box, panel, withTimes) {
    const readout = element("span", "quiet");
    const title = element("div", "title");
    title.append(element("b", "", panel.name), element("span", "quiet", panel.unit), readout);
    box.append(title);
    const grid = { stroke: "#eaedf1", width: 1 };
    const axis = { stroke: INK.axis, font: FONT, grid, ticks: { show: false } };
    const line = { stroke: INK.line, width: 1.25, points: { show: panel.data[0].length < 40, size: 4 } };
    const plot = new uPlot({
      width: this.stack.clientWidth,
      height: (panel.score ? 160 : 100) + (withTimes ? 38 : 0),
      padding: [6, 12, withTimes ? 0 : 6, 0],
      legend: { show: false },
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), ZONE),
      cursor: { y: false, points: { show: false }, sync: { key: this.key }, drag: { setScale: false, dist: 6 } },
      scales: { x: { range: () => [this.data.start, this.data.end] }, y: this.scale(panel) },
      axes: [
        { ...axis, space: 90, values: withTimes ? TICKS : () => [], size: withTimes ? 38 : 0, gap: 4 },
        { ...axis, size: 62, space: 24, values: (_, ticks) => ticks.map((t) => (t === null ? "" : short(t))),
          ...(panel.score && { splits: (_, __, low, high) => this.scoreTicks(low, high), filter: (_, ticks) => ticks }) },
      ],
      series: panel.score
        ? [{}, { ...line, stroke: INK.score }, { ...line, stroke: INK.limit, dash: [6, 4], spanGaps: true, points: { show: false } }]
        : [{}, line, line],
      bands: panel.score ? [] : [{ series: [2, 1], fill: `${INK.line}66` }],
      hooks: {
        drawAxes: [(u) => this.drawBands(u, panel.score)],
        draw: [(u) => this.drawMark(u, panel)],
        setCursor: [(u) => (readout.textContent = this.describe(panel, u.cursor.idx))],
        setSelect: [(u) => this.zoomToSelection(u)],
      },
    }, panel.data, box);
    plot.over.ondblclick = () => this.show(null);
    plot.over.onmousedown = (event) => Object.assign(this, { pressed: plot, pressedAt: event.clientX });
    plot.over.onclick = (event) => this.follow(plot, event);
    return plot;
  }

  scale(panel) {
    if (panel.score) { // logarithmic: a fault's score can be a thousand times the limit
      const limit = panel.data[2].findLast((value) => value > 0) ?? 1;
      return { distr: 3, range: (_, low, high) => [Math.max(Math.min(low, limit / 3), limit / 100) / 1.2, high * 1.6] };
    }
    const mark = panel.mark?.value;
    return { range: (_, low, high) => {
      [low, high] = [Math.min(low ?? 0, mark ?? Infinity), Math.max(high ?? 1, mark ?? -Infinity)];
      const pad = (high - low || Math.abs(high) || 1) * 0.08;
      return [low - pad, high + pad];
    } };
  }

  scoreTicks(low, high) {
    const decades = Math.log10(high / low);
    const ticks = [];
    for (let power = Math.floor(Math.log10(low)); 10 ** power < high; power += Math.ceil(decades / 5)) {
      ticks.push(...(decades > 2.5 ? [1] : [1, 2, 5]).map((digit) => digit * 10 ** power));
    }
    return ticks.filter((tick) => tick >= low && tick <= high);
  }

  drawBands(u, labelled) {
    const { ctx, bbox } = u;
    ctx.save();
    ctx.font = `600 ${12 * devicePixelRatio}px system-ui, sans-serif`;
    [ctx.textAlign, ctx.textBaseline] = ["left", "top"];
    for (const band of this.data.bands) {
      if (!BANDS[band.kind] || band.end < this.data.start || band.start > this.data.end) continue;
      const left = Math.max(u.valToPos(band.start, "x", true), bbox.left);
      const right = Math.min(u.valToPos(band.end, "x", true), bbox.left + bbox.width);
      const width = Math.max(right - left, (band.id ? 3 : 1) * devicePixelRatio);
      paintBand(ctx, band.kind, left, bbox.top, width, bbox.height);
      ctx.fillStyle = BANDS[band.kind].colour;
      if (band.id) ctx.fillRect(left, bbox.top, width, 3 * devicePixelRatio);
      const text = band.id ? `#${band.id}` : BANDS[band.kind].label;
      if (labelled && ctx.measureText(text).width + 8 < width) {
        ctx.fillText(text, left + 4, bbox.top + bbox.height - 16 * devicePixelRatio);
      }
    }
    ctx.restore();
  }

  drawMark(u, panel) {
    const limit = panel.score && { label: "limit", value: panel.data[2].findLast((v) => v !== null) };
    const mark = limit || panel.mark;
    if (!mark) return;
    const { ctx, bbox } = u;
    const y = u.valToPos(mark.value, "y", true);
    ctx.save();
    ctx.strokeStyle = ctx.fillStyle = limit ? INK.limit : INK.mark;
    ctx.font = `600 ${12 * devicePixelRatio}px system-ui, sans-serif`;
    if (!limit) {
      ctx.lineWidth = 1.5 * devicePixelRatio;
      ctx.setLineDash([6 * devicePixelRatio, 4 * devicePixelRatio]);
      ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
    }
    const above = y - bbox.top > 22 * devicePixelRatio;
    [ctx.textAlign, ctx.textBaseline] = ["right", above ? "bottom" : "top"];
    const label = [`${mark.label} ${Number(mark.value.toPrecision(4))}`, bbox.left + bbox.width - 4, y + (above ? -4 : 4) * devicePixelRatio];
    ctx.setLineDash([]);
    [ctx.strokeStyle, ctx.lineWidth, ctx.lineJoin] = ["#fff", 4 * devicePixelRatio, "round"];
    ctx.strokeText(...label);
    ctx.fillText(...label);
    ctx.restore();
  }

  describe(panel, index) {
    const [time, first, second] = panel.data.map((column) => column[index] ?? null);
    if (first === null) return "";
    const spans = !panel.score && first !== second;
    return `${short(first)}${spans ? ` to ${short(second)}` : ""} at ${FULL_TIME.format(time * 1000)}`;
  }

  zoomToSelection(u) {
    const { left, width } = u.select;
    if (width > 5 && this.pressed === u) {
      this.show({ start: u.posToVal(left, "x"), end: u.posToVal(left + width, "x") });
    }
  }

  follow(plot, event) {
    if (Math.abs(event.clientX - this.pressedAt) > 5) return; // a drag
    const [from, to] = [-4, 4].map((slack) => plot.posToVal(event.offsetX + slack, "x"));
    const hit = this.data.bands.find((b) => b.id && b.id !== this.focus && b.start <= to && b.end >= from);
    if (hit) location.href = this.root + hit.link;
  }
}
