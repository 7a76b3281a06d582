// Keeps the page current and sends its forms. The server renders everything but the charts.
"use strict";

const ROOT = document.body.dataset.root;
const REFRESH_MS = 5000;
const $ = (selector) => document.querySelector(selector);
let answeredAt = new Date();

async function ask(url, options) {
  const response = await fetch(new URL(url, location.origin + location.pathname), {
    signal: AbortSignal.timeout(options ? 600000 : 20000),
    ...options,
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

// Forms are renewed only after an action, so that nobody's typing is lost.
async function renew(selector) {
  const text = await (await ask(location.search)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html");
  localise(fresh);
  document.title = fresh.title;
  const focused = document.activeElement;
  for (const part of fresh.querySelectorAll(selector)) {
    const shown = document.getElementById(part.id);
    if (shown && (part.id === "actions" || shown.innerHTML !== part.innerHTML)) shown.replaceWith(part);
  }
  if (!focused.isConnected && focused.href) {
    [...document.links].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  search();
}

async function refresh() {
  try {
    if (!document.hidden) {
      await renew("[data-live]");
      await charts?.refresh();
      answeredAt = new Date();
      $("#offline").hidden = true;
    }
  } catch {
    $("#offline").textContent = `cmkit does not answer. This is how things stood on ${FULL_TIME.format(answeredAt)}.`;
    $("#offline").hidden = false;
  }
  document.body.classList.toggle("stale", !$("#offline").hidden);
  setTimeout(refresh, REFRESH_MS);
}

function search() {
  const wanted = $("#search")?.value.trim().toLowerCase() ?? "";
  for (const row of document.querySelectorAll("tr[data-name]")) {
    row.hidden = !row.dataset.name.includes(wanted);
  }
}

function prepareForms() {
  if ($("[name=actor]")) $("[name=actor]").value = localStorage.getItem("cmkit-actor") ?? "";
  if ($("[name=until]")) {
    const tomorrow = Date.now() + 86400000 - new Date().getTimezoneOffset() * 60000;
    $("[name=until]").value = new Date(tomorrow).toISOString().slice(0, 16);
  }
  showVerdictFields();
}

function showVerdictFields() {
  for (const field of document.querySelectorAll("[data-for]")) {
    field.hidden = field.dataset.for !== $("[name=verdict]:checked")?.value;
    field.control.disabled = field.hidden;
  }
}

async function act(form) {
  const [actor, outcome, button] = [$("[name=actor]"), $("#outcome"), form.querySelector("button")];
  if (!actor.reportValidity()) return;
  localStorage.setItem("cmkit-actor", actor.value);
  const fields = Object.fromEntries(new FormData(form));
  if (fields.until) fields.until = new Date(fields.until).toISOString();
  const body = { ...fields, action: form.dataset.action, actor: actor.value, episode: $("#actions").dataset.episode };
  [outcome.className, outcome.textContent, button.disabled] = ["", "Working…", true];
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await ask(`${ROOT}act`, { method: "POST", headers, body: JSON.stringify(body) });
    const { done } = await response.json();
    await renew("[data-live], #actions");
    prepareForms();
    [outcome.className, outcome.textContent] = ["done", done.join("\n")];
  } catch (error) {
    [outcome.className, outcome.textContent, button.disabled] = ["failed", error.message, false];
  }
}

function startCharts(section) {
  const started = new Charts(section, async (range) => {
    const span = $("[data-span][aria-pressed=true]")?.dataset.span ?? 0;
    return (await ask(`${ROOT}chart?${section.dataset.chart}&${new URLSearchParams(range ?? { span })}`)).json();
  });
  const spans = section.querySelectorAll("[data-span]");
  for (const button of spans) {
    button.onclick = () => {
      for (const other of spans) other.setAttribute("aria-pressed", other === button);
      started.show(null);
    };
  }
  return started;
}

const charts = $("[data-chart]") && startCharts($("[data-chart]"));
document.addEventListener("submit", (event) => {
  if (!event.target.dataset.action) return;
  event.preventDefault();
  act(event.target);
});
document.addEventListener("change", showVerdictFields);
$("#filters")?.addEventListener("change", () => $("#filters").submit());
$("#search")?.addEventListener("input", search);
localise(document);
prepareForms();
setTimeout(refresh, REFRESH_MS);
