// Sends the page's forms, for one episode or for those that are selected in a list.
"use strict";

const picked = new Map(); // episode -> its version when it was selected
let fading;
const actor = $("[name=actor]");

function say(kind, text) {
  Object.assign($("#outcome"), { className: kind, textContent: withLocalTimes(text) });
  clearTimeout(fading);
  if (kind === "done") fading = setTimeout(say, 15000, "", "");
}

function prepareForms() {
  const tomorrow = Date.now() + 86400000 - new Date().getTimezoneOffset() * 60000;
  for (const until of document.querySelectorAll("[name=until]")) {
    until.value ||= new Date(tomorrow).toISOString().slice(0, 16);
  }
  for (const field of document.querySelectorAll("[data-for]")) {
    field.hidden = field.dataset.for !== field.form.elements.verdict.value;
    field.control.disabled = field.hidden;
  }
}

function showPicked() {
  if (!$("#bulk")) return;
  const boxes = new Map([...document.querySelectorAll(".pick")].map((box) => [box.closest("tr").dataset.episode, box]));
  for (const episode of picked.keys()) if (!boxes.has(episode)) picked.delete(episode);
  for (const [episode, box] of boxes) box.checked = picked.has(episode);
  if (boxes.size) $("#pick-all").checked = picked.size === boxes.size;
  $("#bulk").hidden = !picked.size;
  $("#bulk h2").textContent = `${picked.size} selected`;
}

function pick(changed) {
  for (const box of changed.id === "pick-all" ? document.querySelectorAll(".pick") : [changed]) {
    const { episode, version } = box.closest("tr").dataset;
    if (changed.checked) picked.set(episode, version);
    else picked.delete(episode);
  }
  showPicked();
}

// A field that was empty and still is says nothing; one that was emptied removes its text.
function fieldsOf(form, button) {
  const fields = Object.fromEntries(new FormData(form, button));
  for (const field of form.querySelectorAll("input, textarea")) {
    if (!field.value.trim() && !field.defaultValue) delete fields[field.name];
  }
  if (fields.until) fields.until = new Date(fields.until).toISOString();
  return fields;
}

function keepTyping(old, fresh) {
  for (const form of old.querySelectorAll("form")) {
    const twin = fresh.querySelector(`form[data-action=${form.dataset.action}]`);
    if (!twin) continue;
    for (const field of form.querySelectorAll("input, textarea")) {
      const choice = field.matches("[type=radio], [type=checkbox]");
      const same = [...twin.elements].find((f) => f.name === field.name && (!choice || f.value === field.value));
      if (choice && field.checked !== field.defaultChecked) same.checked = field.checked;
      if (!choice && field.value !== field.defaultValue) same.value = field.value;
    }
    if (twin.closest("details")) twin.closest("details").open = form.closest("details").open;
  }
}

async function act(form, button) {
  if (!actor.reportValidity()) return;
  localStorage.setItem("cmkit-actor", actor.value);
  const action = button.dataset.action ?? form.dataset.action;
  const one = form.closest("[data-episode]")?.dataset;
  const episodes = one ? { [one.episode]: one.version } : Object.fromEntries(picked);
  const body = JSON.stringify({ ...fieldsOf(form, button), action, actor: actor.value, episodes });
  const adopt = (versions) => {
    for (const [episode, version] of Object.entries(versions)) {
      if (one) one.version = version;
      else picked.set(episode, version);
    }
  };
  button.disabled = true;
  say("", "Working…");
  try {
    const headers = { "Content-Type": "application/json" };
    const { done, versions } = await (await ask(`${ROOT}act`, { method: "POST", headers, body })).json();
    // After any other action, the forms may still hold what was typed before someone's change.
    if (action === "name" || action === "close") adopt(versions);
    if (!one) picked.clear();
    form.reset();
    if (form.closest("details")) form.closest("details").open = false;
    // It is saved, so a failure to show that is left to the next refresh.
    await renew("[data-live], #actions", (old, fresh) => old.id === "actions" && keepTyping(old, fresh)).catch(showPicked);
    say("done", (done.length > 4 ? [done[0], `… and ${done.length - 2} more`, done.at(-1)] : done).join("\n"));
  } catch (error) {
    if (error.versions) adopt(error.versions);
    const unknown = "cmkit did not answer, so this may or may not have been saved. The log shows it once cmkit is back.";
    say("failed", error.status ? error.message : unknown);
  }
  button.disabled = false;
  prepareForms();
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.action) return;
  event.preventDefault();
  act(event.target, event.submitter);
});
document.addEventListener("change", ({ target }) => (target.matches(".pick, #pick-all") ? pick(target) : prepareForms()));
document.addEventListener("renewed", showPicked);
$("#outcome").onclick = () => say("", "");
if (actor) actor.value = localStorage.getItem("cmkit-actor") ?? "";
prepareForms();
showPicked();
