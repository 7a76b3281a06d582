// Keeps the page current. The server renders everything but the charts.
"use strict";

const ROOT = document.body.dataset.root;
const REFRESH_MS = 5000;
const $ = (selector) => document.querySelector(selector);
let answeredAt = new Date();

// An answer other than 2xx is thrown with its `status`; no answer at all has none.
async function ask(url, options) {
  const response = await fetch(new URL(url, location.origin + location.pathname), {
    signal: AbortSignal.timeout(options ? 60000 : 20000),
    ...options,
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const { error, ...details } = isJson ? await response.json() : { error: await response.text() };
  throw Object.assign(new Error(error), { status: response.status, ...details });
}

// Replaces parts of the page with those of a fresh copy. `onReplace(old, fresh)` may carry things over.
async function renew(selector, onReplace) {
  const text = await (await ask(location.search)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html");
  localise(fresh);
  document.title = fresh.title;
  const focused = document.activeElement;
  for (const part of fresh.querySelectorAll(selector)) {
    const shown = document.getElementById(part.id);
    if (!shown || shown.innerHTML === part.innerHTML) continue;
    onReplace?.(shown, part);
    shown.replaceWith(part);
  }
  if (!focused.isConnected && focused.href) {
    [...document.links].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  search();
  document.dispatchEvent(new Event("renewed"));
}

async function refresh() {
  let again = true;
  try {
    if (!document.hidden) {
      await renew("[data-live]");
      // The drift changes once a day, so it is loaded again only after a failure.
      for (const chart of charts) if (!chart.section.dataset.prefix || chart.behind) await chart.refresh();
      answeredAt = new Date();
      $("#offline").hidden = true;
    }
  } catch (error) {
    const cause = error.status ? error.message : "cmkit does not answer.";
    $("#offline").textContent = `${cause} This is how things stood on ${FULL_TIME.format(answeredAt)}.`;
    $("#offline").hidden = false;
    again = error.status !== 401; // the same password would only be refused again
  }
  document.body.classList.toggle("stale", !$("#offline").hidden);
  if (again) setTimeout(refresh, REFRESH_MS);
}

function search() {
  const wanted = $("#search")?.value.trim().toLowerCase() ?? "";
  for (const row of document.querySelectorAll("tr[data-name]")) {
    row.hidden = !row.dataset.name.includes(wanted);
  }
}

function startCharts(section) {
  const load = async (view, count) => {
    const span = view.get("span") ?? section.querySelector("[data-usual]")?.dataset.span ?? 0;
    const asked = new URLSearchParams([...view, ...Object.entries({ ...rangeOf(view), span, count })]);
    return (await ask(`${ROOT}${section.dataset.chart}&${asked}`)).json();
  };
  const focus = Number($("aside[data-episode]")?.dataset.episode);
  return new Charts(section, load, { address: new Address(section.dataset.prefix ?? ""), focus });
}

function startFilters(form) {
  form.elements.zone.value = ZONE;
  form.querySelector("details").open = matchMedia("(min-width: 601px)").matches;
  form.addEventListener("change", (event) => event.target.matches("select") && form.submit());
  // After Back, a browser keeps what was last chosen, which is not what the list shows.
  addEventListener("pageshow", () => form.reset());
}

const charts = [...document.querySelectorAll("[data-chart]")].map(startCharts);
$("#search")?.addEventListener("input", search);
if ($("#filters")) startFilters($("#filters"));
localise(document);
if (document.body.dataset.screen !== "error") setTimeout(refresh, REFRESH_MS);
