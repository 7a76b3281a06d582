// Times arrive in UTC and are shown in the browser's zone, unless the page names another.
"use strict";

const ZONE = document.body.dataset.timeZone || Intl.DateTimeFormat().resolvedOptions().timeZone;
const UNDATED = 10 * 365 * 86400; // seconds; a recording without dates counts from 0

// As in "2 d 3:04:05.25".
function elapsed(seconds) {
  const [, time, fraction] = new Date(Math.abs(Math.round(seconds * 1000))).toISOString().match(/T0?(.*)(\.\d+)/);
  const days = Math.floor(Math.abs(seconds) / 86400);
  return `${seconds < 0 ? "−" : ""}${days ? `${days} d ` : ""}${time}${fraction.replace(/\.?0+$/, "")}`;
}

function timeFormat(options) {
  const dated = new Intl.DateTimeFormat("en-GB", { timeZone: ZONE, hourCycle: "h23", ...options });
  return { format: (date) => (date < UNDATED * 1000 ? elapsed(date / 1000) : dated.format(date)) };
}

const DATE = { day: "numeric", month: "short", year: "numeric" };
const MINUTE = { ...DATE, hour: "2-digit", minute: "2-digit" };
const DAY_TIME = timeFormat(DATE);
const SHORT_TIME = timeFormat(MINUTE);
const FULL_TIME = timeFormat({ ...MINUTE, second: "2-digit", timeZoneName: "short" });
const OFFSET = new Intl.DateTimeFormat("en-GB", { timeZone: ZONE, timeZoneName: "longOffset" });

// Seconds since 1970 -> the same by the zone's wall clock. A Date's own methods would bring in the
// browser's zone, and with it the browser's clock changes.
function toWall(seconds) {
  const [, sign, hours, minutes] = OFFSET.format(seconds * 1000).match(/GMT(?:(.)(\d+):(\d+))?/);
  return !sign || seconds < UNDATED ? seconds : seconds + (sign === "+" ? 60 : -60) * (60 * hours + Number(minutes));
}

function fromWall(wall) {
  const near = 2 * wall - toWall(wall);
  return wall - (toWall(near) - near);
}

function ago(date) {
  const minutes = Math.floor((Date.now() - date) / 60000);
  if (minutes < -5 || minutes >= 24 * 60) return SHORT_TIME.format(date);
  if (minutes < 1) return "just now";
  return minutes < 120 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
}

function withLocalTimes(text) {
  const stamped = text.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d) UTC/g, "$1T$2:00Z");
  return stamped.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g, (time) => (Date.parse(time) ? SHORT_TIME.format(new Date(time)) : time));
}

function localise(root) {
  for (const element of root.querySelectorAll("[data-times]")) {
    element.textContent = withLocalTimes(element.textContent);
  }
  for (const element of root.querySelectorAll("time")) {
    const date = new Date(element.dateTime);
    const format = { full: FULL_TIME.format, day: DAY_TIME.format, ago }[element.dataset.style] ?? SHORT_TIME.format;
    element.textContent = format(date);
    element.title = FULL_TIME.format(date);
  }
  for (const element of root.querySelectorAll("[data-zone]")) {
    element.textContent = `times in ${ZONE}`;
  }
}
