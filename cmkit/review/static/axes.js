// Where a chart's ticks stand, and what they say. Times are seconds since 1970.
"use strict";

const [HOUR, DAY, MONTH] = [3600, 86400, 30 * 86400];
const STEPS = [
  ...[0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5],
  ...[1, 60].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12, 24, 48, 96, 168, 336].map((count) => count * HOUR),
  ...[1, 2, 3, 6, 12, 24, 60, 120, 600, 2400].map((count) => count * MONTH),
];

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

// -> a Map from each tick's time to its label, for at most `most` ticks.
function timeTicks(start, end, most) {
  const step = STEPS.find((seconds) => (end - start) / seconds <= most) ?? STEPS.at(-1);
  if (end < UNDATED) return new Map(multiples(step, start, end).map((time) => [time, elapsed(time).replace(" 0:00:00", "")]));
  const [first, last] = [start, end].map(toWall);
  let times;
  if (step <= HOUR) { // evenly spaced, also through a change of the clocks
    times = multiples(step, first, first + end - start).map((wall) => wall - (first - start));
  } else if (step < MONTH) {
    times = multiples(step, first, last).map(fromWall);
  } else {
    const [from, to] = [first, last].map((wall) => new Date(wall * 1000)).map((d) => 12 * d.getUTCFullYear() + d.getUTCMonth());
    times = multiples(step / MONTH, from, to).map((month) => fromWall(Date.UTC(Math.floor(month / 12), month % 12) / 1000));
  }
  let above;
  return new Map(times.filter((time) => time >= start && time <= end).map((time) => {
    const [label, context] = tickWords(new Date(Math.round(toWall(time) * 1000)), step);
    const text = context === above ? label : `${label}\n${context}`;
    above = context;
    return [time, text];
  }));
}

function tickWords(wall, step) {
  const [, day, month, year] = wall.toUTCString().split(" ");
  if (step >= MONTH) return step >= 12 * MONTH ? [year, ""] : [month, year];
  if (step >= DAY) return [`${Number(day)} ${month}`, year];
  return [wall.toISOString().slice(11, step >= 60 ? 16 : step >= 1 ? 19 : 23), `${Number(day)} ${month} ${year}`];
}

function scoreTicks(low, high) {
  const decades = Math.log10(high / low);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power < high; power += Math.ceil(decades / 5)) {
    ticks.push(...(decades > 2.5 ? [1] : [1, 2, 5]).map((digit) => digit * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// With enough digits to tell apart two values that differ by a thousandth of `span`.
function figure(value, span = 0) {
  const digits = span && value ? Math.ceil(Math.log10(Math.abs(value) / span)) + 3 : 4;
  return String(Number(value.toPrecision(Math.min(Math.max(digits, 4), 15))));
}
