// A stack of panels on one time axis: the score, then the chosen signals.
"use strict";

const PAPER_WIDTH = 680; // pixels that fit between the margins of A4 and Letter

class Charts {
  // `load(view, count)` gives the data. With `address`, the view is kept there. `focus` is the number
  // of the episode that the chart is about. A `plain` chart has no controls.
  constructor(section, load, { address, focus, plain } = {}) {
    Object.assign(this, { section, load, address, focus, plots: new Map(), asked: 0, key: `sync-${Math.random()}` });
    this.view = address?.read() ?? new URLSearchParams();
    this.controls = plain ? null : new Controls(section, this);
    this.problem = Object.assign(element("p", "banner"), { hidden: true, role: "alert" });
    [this.stack, this.legend, this.notes] = [element("div", "stack"), element("div", "legend"), element("p", "quiet notes")];
    section.append(this.controls?.bar ?? "", this.problem, this.notes, this.stack, this.legend, this.controls?.more ?? "");
    new ResizeObserver(() => this.data && !Charts.printing && this.width !== this.stack.clientWidth && this.draw()).observe(this.stack);
    // A canvas does not shrink to the paper, so it is drawn again at that width.
    for (const moment of ["beforeprint", "afterprint"]) {
      addEventListener(moment, () => {
        Charts.printing = moment === "beforeprint";
        if (this.data) this.draw();
      });
    }
    if (address) addEventListener("popstate", () => this.show(address.read()));
    this.show(this.view);
  }

  get count() {
    return Number(this.view.get("count")) || (this.view.has("across") || this.view.has("q") ? MORE_PANELS : Number(this.section.dataset.first));
  }

  // `changes` has null for a key to drop. A step is one that Back undoes.
  change(changes, isStep = true) {
    const view = new URLSearchParams(this.view);
    for (const [key, values] of Object.entries(changes)) {
      view.delete(key);
      for (const value of [values].flat()) if (value !== null && value !== "") view.append(key, value);
    }
    if (isStep && this.controls) this.controls.typed = false;
    this.address?.write(view, isStep);
    return this.show(view);
  }

  zoom(range, isStep = true) {
    const [from, to] = range ? [range.start, range.end].map((time) => new Date(time * 1000).toISOString()) : [null, null];
    return this.change({ from, to }, isStep);
  }

  async show(view) {
    const turn = ++this.asked;
    Object.assign(this, { view, behind: true });
    let data;
    try {
      data = await this.load(view, this.count);
    } catch (error) {
      if (turn !== this.asked) return;
      this.problem.textContent = `The chart could not be loaded: ${error.status ? error.message : "cmkit does not answer"}. Trying again.`;
      this.problem.hidden = false;
      return;
    }
    if (turn !== this.asked) return; // a later request has overtaken this one
    Object.assign(this, { data, behind: false });
    this.problem.hidden = true;
    this.draw();
  }

  // A zoom that reaches the newest data moves on with it. One in the past is left alone.
  async refresh() {
    const [range, before] = [rangeOf(this.view), this.data?.newest];
    const live = range && !this.behind && range.end + (range.end - range.start) / 100 >= before;
    if (this.stack.matches(":active") || (range && !live && !this.behind)) return;
    const { view } = this;
    await this.show(view);
    const ahead = live && view === this.view && this.data.newest > before ? this.data.newest - range.end : 0;
    if (ahead > 0) await this.zoom({ start: range.start + ahead, end: range.end + ahead }, false);
  }

  // The server sends no more than these, and a report has them all.
  chosen() {
    const [pins, sought] = [this.view.has("across") ? [] : this.view.getAll("pin"), (this.view.get("q") ?? "").trim().toLowerCase()];
    const signals = this.data.panels.filter((panel) => !panel.score);
    const pinned = pins.flatMap((name) => signals.filter((panel) => panel.name === name));
    const matching = signals.filter((panel) => !pinned.includes(panel) && panel.name.toLowerCase().includes(sought));
    const others = matching.slice(0, this.count);
    const score = this.data.panels.filter((panel) => panel.score);
    const panels = [...score, ...(pinned.length > 1 ? [this.overlay(pinned)] : []), ...pinned, ...others];
    return { panels, left: (this.data.left ?? 0) + matching.length - others.length, none: sought && !matching.length };
  }

  overlay(pinned) {
    const alike = pinned.every(({ unit, words }) => unit && unit === pinned[0].unit && !words);
    const curves = pinned.map(({ name, data }, i) => {
      const [low, high] = extremes(data, this.data);
      const share = (column) => column.map((value) => (value === null ? null : (100 * (value - low)) / (high - low || 1)));
      return { name, colour: OVERLAID[i % OVERLAID.length], data: alike ? data : [data[0], share(data[1]), share(data[2])] };
    });
    return { name: "Pinned", unit: alike ? pinned[0].unit : "% of each one's range", curves };
  }

  draw() {
    const { panels, left, none } = this.chosen();
    this.width = Charts.printing ? PAPER_WIDTH : this.stack.clientWidth || PAPER_WIDTH;
    let spans = panels.map((panel) => spanOf(panel, this.data));
    if (this.view.has("across")) { // one scale, so that the assets can be compared
      const common = [Math.min(...spans.map(([low]) => low)), Math.max(...spans.map(([, high]) => high))];
      spans = spans.map((own) => (isFinite(own[0]) ? common : own));
    }
    const labels = panels.flatMap((panel, i) => panel.words ?? (panel.score ? [] : spans[i].filter(isFinite).map((end) => figure(end, 100 * (spans[i][1] - spans[i][0])))));
    this.margin = Math.min(18 + 7.5 * Math.max(5, ...labels.map((label) => label.length)), 130);
    this.section.style.setProperty("--margin", `${this.margin}px`);
    this.ticks = timeTicks(this.data.start, this.data.end, (this.width - this.margin) / 85);

    // Plots are kept, and with them the cursor and what it points at.
    const old = this.plots;
    this.plots = new Map(panels.map((panel) => {
      const key = JSON.stringify([panel.name, Boolean(panel.score), Boolean(panel.curves), this.view.get("across")]);
      return [key, old.get(key) ?? new Plot(this, panel)];
    }));
    const plots = [...this.plots.values()];
    plots.forEach((plot, i) => {
      plot.update(panels[i], spans[i], i % 4 === 0 || i === plots.length - 1);
      this.entitle(plot);
    });
    if (String([...old.keys()]) !== String([...this.plots.keys()])) this.stack.replaceChildren(...plots.map((plot) => plot.box));
    for (const [key, plot] of old) if (!this.plots.has(key)) plot.u.destroy();
    const across = this.view.has("across") ? `${this.view.get("across")} of like assets, on one scale.` : "";
    this.notes.textContent = [across, ...(this.data.notes ?? []), none ? "No name has that in it." : ""].join(" ").trim();
    this.controls?.update(left);
    this.drawLegend(plots);
  }

  entitle(plot) {
    const { name, unit, score, curves, link } = plot.panel;
    const pins = this.view.getAll("pin");
    const state = JSON.stringify([unit, pins, this.data.peers]);
    if (plot.titled === state) return;
    plot.titled = state;
    const parts = [element("b", "", name), element("span", "quiet", unit)];
    if (link) parts[0].replaceChildren(Object.assign(element("a", "", name), { href: document.body.dataset.root + link }));
    for (const curve of curves ?? []) {
      parts.push(element("span", "", `— ${curve.name}`));
      parts.at(-1).style.color = curve.colour;
    }
    if (this.controls && !score && !curves && !link) {
      const pinned = pins.includes(name);
      const toggle = () => this.change({ pin: pinned ? pins.filter((other) => other !== name) : [...pins, name] });
      parts.push(button(pinned ? "Unpin" : "Pin", `${pinned ? "Unpin" : "Pin"} ${name}`, toggle));
      if (this.data.peers) parts.push(button("Like assets", `Compare ${name} across like assets`, () => this.change({ across: name, q: null, count: null })));
    }
    plot.title.replaceChildren(...parts, plot.readout);
  }

  drawLegend(plots) {
    const has = (key) => plots.some((plot) => plot.panel[key]);
    const visible = plots.flatMap((plot) => plot.bands).filter((band) => band.end >= this.data.start && band.start <= this.data.end);
    const line = (colour, band) => (pen) => {
      pen.fillStyle = `${colour}33`;
      if (band) pen.fillRect(0, 0, 24, 16);
      pen.fillStyle = colour;
      pen.fillRect(0, 7, 24, 2);
    };
    const entries = [
      has("expected") && [has("tolerance") ? "Expected, and what is tolerated" : "Expected", line(INK.expected, has("tolerance"))],
      has("mean") && ["Hourly mean", line(INK.score)],
      has("trend") && ["Trend, and when it is due", line(INK.trend)],
      ...Object.entries(BANDS).map(([kind, { label }]) => visible.some((band) => band.kind === kind) && [label, (pen) => paintBand(pen, kind, 0, 0, 24, 16)]),
    ];
    this.legend.replaceChildren(...entries.filter(Boolean).map(([label, paint]) => {
      const swatch = Object.assign(element("canvas"), { width: 24, height: 16 });
      paint(swatch.getContext("2d"));
      const entry = element("span", "", label);
      entry.prepend(swatch);
      return entry;
    }));
  }

  // Of episodes that overlap, the shortest is the one that cannot be clicked elsewhere.
  follow(bands, from, to) {
    const hits = bands.filter((band) => band.id && band.id !== this.focus && band.start <= to && band.end >= from);
    const [hit] = hits.sort((a, b) => a.end - a.start - (b.end - b.start));
    if (hit) location.href = (document.body.dataset.root ?? "") + hit.link;
  }
}
