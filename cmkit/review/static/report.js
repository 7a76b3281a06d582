// Draws the scan report's charts from the data in the file, and zooms to a fault when it is opened.
"use strict";

const PRINTED_CHARTS = 12; // for the worst faults of a recording; the others print their figures

function chartFrom(section, data, options) {
  return new Charts(section, (view) => ({ ...data, ...rangeOf(view) }), options);
}

function drawFault(details) {
  const section = details.querySelector("[data-fault]");
  if (section.querySelector(".stack")) return;
  const { number, start, end, blamed } = JSON.parse(section.dataset.fault);
  const all = details.closest("article").chart;
  const first = [...blamed, ...all.context];
  const place = (panel) => (first.includes(panel.name) ? first.indexOf(panel.name) : first.length);
  const panels = all.panels.toSorted((a, b) => place(a) - place(b)).map((panel) => ({ ...panel, marks: panel.marks?.concat(all.marks[number]?.[panel.name] ?? []) }));
  chartFrom(section, { ...all, start, end, panels }, { focus: number });
}

function openTarget() {
  const details = document.getElementById(location.hash.slice(1));
  if (!details?.matches(".fault")) return;
  details.open = true;
  if (details.parentElement.matches("details")) details.parentElement.open = true;
  details.scrollIntoView();
}

localise(document);
for (const recording of document.querySelectorAll("article")) {
  const [chart, drift] = JSON.parse(recording.querySelector("script").textContent);
  recording.chart = chart;
  chartFrom(recording.querySelector(".timeline"), chart, { plain: true });
  chartFrom(recording.querySelector(".signals"), { ...chart, panels: chart.panels.slice(1) });
  if (drift) chartFrom(recording.querySelector(".drift"), drift);
}
document.addEventListener("toggle", ({ target }) => target.open && target.matches(".fault") && !Charts.printing && drawFault(target), true);
addEventListener("hashchange", openTarget);
openTarget();
document.querySelectorAll(".fault[open]").forEach(drawFault);

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
  for (const recording of document.querySelectorAll("article")) {
    [...recording.querySelectorAll(".fault")].slice(0, PRINTED_CHARTS).forEach(drawFault);
  }
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
