// What a user has chosen to see of a chart, and the controls for it. A view is URLSearchParams with
// `from` and `to`, or `span`; `q`, `pin` and `count`, which choose signals; and `across`.
"use strict";

const MORE_PANELS = 12;

function button(text, title, onclick) {
  return Object.assign(element("button", "", text), { type: "button", title, ariaLabel: title || null, onclick });
}

function rangeOf(view) {
  const [start, end] = ["from", "to"].map((key) => Date.parse(view.get(key)) / 1000);
  return start < end ? { start, end } : null;
}

// Keeps a view in the page's address, so that a link, a reload and Back show the same.
class Address {
  constructor(prefix) {
    this.keys = ["from", "to", "span", "q", "pin", "count", "across"].map((key) => [key, prefix + key]);
  }

  read() {
    const all = new URLSearchParams(location.search);
    return new URLSearchParams(this.keys.flatMap(([key, name]) => all.getAll(name).map((value) => [key, value])));
  }

  write(view, isStep) {
    const url = new URL(location);
    for (const [key, name] of this.keys) {
      url.searchParams.delete(name);
      for (const value of view.getAll(key)) url.searchParams.append(name, value);
    }
    if (url.href !== location.href) history[isStep ? "pushState" : "replaceState"](null, "", url);
  }
}

class Controls {
  constructor(section, charts) {
    this.charts = charts;
    this.spans = [...section.querySelectorAll("[data-span]")];
    for (const one of this.spans) one.onclick = () => charts.change({ span: one.dataset.span, from: null, to: null });
    this.reset = button("Reset", "Show the whole time again", () => charts.zoom(null));
    const moves = element("div", "spans");
    moves.append(
      button("‹", "Earlier", () => this.move(-0.5, 1)),
      button("+", "Zoom in; or drag across a chart", () => this.move(0, 0.4)),
      button("−", "Zoom out", () => this.move(0, 2.5)),
      button("›", "Later", () => this.move(0.5, 1)),
      this.reset,
    );
    section.querySelector(".heading").append(moves);

    this.search = Object.assign(element("input"), { type: "search" });
    this.search.oninput = () => charts.change({ q: this.search.value, count: null }, false);
    this.back = button("", "", () => charts.change({ across: null, q: null, count: null }));
    this.ends = ["From", "To"].map((ariaLabel) => Object.assign(element("input"), { ariaLabel, required: true, step: "any" }));
    this.dates = element("form", "dates");
    this.dates.append(this.ends[0], "to", this.ends[1], element("button", "", "Show"));
    this.dates.oninput = () => {
      this.typed = true;
      this.ends[1].setCustomValidity("");
    };
    this.dates.onsubmit = (event) => this.showTyped(event);
    this.bar = element("div", "controls");
    this.bar.append(this.back, this.search, this.dates);
    this.more = button("", "", () => charts.change({ count: charts.count + MORE_PANELS }, false));
    this.more.hidden = this.bar.hidden = true;
  }

  move(shift, zoom) {
    if (!this.charts.data) return;
    const { start, end } = this.charts.data;
    const middle = (start + end) / 2 + shift * (end - start);
    const half = Math.min(Math.max((zoom * (end - start)) / 2, 0.002), 1e9);
    this.charts.zoom({ start: middle - half, end: middle + half });
  }

  showTyped(event) {
    event.preventDefault();
    const [start, end] = this.ends.map(({ type, valueAsNumber }) => (type === "number" ? valueAsNumber : fromWall(valueAsNumber / 1000)));
    this.ends[1].setCustomValidity(start < end ? "" : "The end must come after the start.");
    if (this.dates.reportValidity()) this.charts.zoom({ start, end });
  }

  // `left` counts the matching panels that are not shown.
  update(left) {
    const { view, data } = this.charts;
    const span = view.get("span") ?? this.spans.find((one) => "usual" in one.dataset)?.dataset.span;
    for (const one of this.spans) one.ariaPressed = !rangeOf(view) && one.dataset.span === span;
    this.reset.disabled = !rangeOf(view);
    this.back.textContent = "‹ Back to all signals";
    this.back.hidden = !view.has("across");
    const things = view.has("across") ? "assets" : "signals";
    this.search.placeholder = this.search.ariaLabel = `Find among the ${things}`;
    if (document.activeElement !== this.search) this.search.value = view.get("q") ?? "";
    this.more.textContent = `Show more ${things} (${left} left)`;
    this.more.dataset.print = `${left} more ${things} are not shown.`;
    [this.more.hidden, this.bar.hidden] = [!left, false];
    if (this.typed) return;
    const unit = data.end - data.start < 1800 ? 1 : 60;
    this.ends.forEach((input, i) => {
      const [undated, time] = [data.end < UNDATED, i ? data.end : data.start];
      if (undated) return Object.assign(input, { type: "number", title: "In seconds", value: Number(time.toFixed(3)) });
      if (input.type !== "datetime-local") input.type = "datetime-local";
      input.step = unit;
      if (input !== document.activeElement) input.valueAsNumber = Math[i ? "ceil" : "floor"](toWall(time) / unit) * unit * 1000;
    });
  }
}
