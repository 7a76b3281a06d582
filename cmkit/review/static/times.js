// Times arrive in UTC and are shown in the browser's zone, unless the page names another.
"use strict";

const ZONE = document.body.dataset.timeZone || Intl.DateTimeFormat().resolvedOptions().timeZone;

function timeFormat(options) {
  return new Intl.DateTimeFormat("en-GB", { timeZone: ZONE, hourCycle: "h23", ...options });
}

const MINUTE = { day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit" };
const SHORT_TIME = timeFormat(MINUTE);
const FULL_TIME = timeFormat({ ...MINUTE, second: "2-digit", timeZoneName: "short" });

function ago(date) {
  const minutes = Math.floor((Date.now() - date) / 60000);
  if (minutes < -5 || minutes >= 24 * 60) return SHORT_TIME.format(date);
  if (minutes < 1) return "just now";
  return minutes < 120 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
}

function withLocalTimes(text) {
  return text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g, (time) => (Date.parse(time) ? SHORT_TIME.format(new Date(time)) : time));
}

function localise(root) {
  for (const element of root.querySelectorAll("[data-times]")) {
    element.textContent = withLocalTimes(element.textContent);
  }
  for (const element of root.querySelectorAll("time")) {
    const date = new Date(element.dateTime);
    const format = { full: FULL_TIME.format, ago }[element.dataset.style] ?? SHORT_TIME.format;
    element.textContent = format(date);
    element.title = FULL_TIME.format(date);
  }
  for (const element of root.querySelectorAll("[data-zone]")) {
    element.textContent = `times in ${ZONE}`;
  }
}
