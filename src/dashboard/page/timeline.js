// What lies ahead: Reservations, running jobs up to their limits, and the starts of waiting jobs.

import { h, link } from "./dom.js";
import { empty, legend, whole } from "./parts.js";

const HOUR = 3600000;
/** How far ahead each tab looks, and how far apart its ticks are, in hours. */
const SPANS = [
  { name: "1h", ahead: 1, step: 0.25 },
  { name: "6h", ahead: 6, step: 1 },
  { name: "1d", ahead: 24, step: 3 },
  { name: "1w", ahead: 168, step: 24 },
  { name: "1mo", ahead: 744, step: 96 },
];
/** The part of a span that is also shown before now. */
const PAST = 0.15;

/** @typedef {{from: number, to: number}} Scale */

/** @param {string | null | undefined} time */
const parse = (time) => (time ? Date.parse(time) : Infinity);

/** @param {number} time */
const moment = (time) => new Date(time).toLocaleString("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** @type {(job: TimelineJob, start: number) => number} */
const endOf = ({ allowedSeconds }, start) => start + (allowedSeconds ?? Infinity) * 1000;

/** @type {(scale: Scale, time: number) => number} */
const percent = ({ from, to }, time) => 100 * Math.min(1, Math.max(0, (time - from) / (to - from)));

/**
 * @param {Timeline} data
 * @param {Query} query
 * @param {number} now
 */
export function timeline({ reservations, running, waiting, knowsDefaultLimits }, query, now) {
  const ends = running.rows.map((job) => endOf(job, parse(job.admitted)));
  const starts = waiting.rows.map((job) => parse(job.start.latest ?? job.start.likely));
  const last = Math.max(now, ...[...reservations.map((it) => parse(it.end)), ...ends, ...starts].filter(Number.isFinite));
  const fitting = SPANS.find(({ ahead }, index) => now + ahead * HOUR >= last || index === SPANS.length - 1);
  const { name: shown, ahead, step } = SPANS.find(({ name }) => name === query.span) ?? fitting ?? { name: "", ahead: 1, step: 1 };
  const scale = { from: now - PAST * ahead * HOUR, to: now + ahead * HOUR };
  const tabs = SPANS.map(({ name }) => h("a", { href: link("timeline", { ...query, span: name }), "aria-current": name === shown && "true" }, name));
  const noLimit = knowsDefaultLimits ? "no time limit" : "no limit of its own";
  const keys = legend([["used", "running"], ["endless", noLimit], ["likely", "likely run"], ["latest", "latest start"], ["lent", "reserved quota"], ["stranded", "maintenance"], ["evicted", "eviction"]]);
  const byEnd = running.rows.toSorted((a, b) => endOf(a, parse(a.admitted)) - endOf(b, parse(b.admitted)) || 0);
  const byStart = waiting.rows.toSorted((a, b) => parse(a.start.likely ?? a.start.latest) - parse(b.start.likely ?? b.start.latest) || 0);
  const lanes = [
    group("Reservations", reservations.length, reservations.map((it) => reservationLane(it, scale))),
    group("Running", running.total, byEnd.map((job) => runningLane(job, scale, noLimit))),
    group("Waiting", waiting.total, byStart.map((job) => waitingLane(job, scale))),
  ].flat();
  return [
    h(
      "section.card.timeline",
      { "--now": `${percent(scale, now)}%` },
      h("div.head", {}, h("h1", {}, "Timeline"), keys, h("nav.tabs", { "aria-label": "How far ahead" }, tabs)),
      lanes.length ? [axis(scale, step * HOUR), ...lanes] : empty(query.search ? "Nothing matches." : "Nothing runs, waits or is reserved."),
    ),
  ];
}

/**
 * Ticks fall on whole hours of the local time, and name the day at midnight.
 * @param {Scale} scale
 * @param {number} step
 */
function axis(scale, step) {
  const tick = new Date(scale.from);
  tick.setHours(0, 0, 0, 0);
  const ticks = [];
  for (; tick.getTime() < scale.to; tick.setMinutes(tick.getMinutes() + step / 60000)) {
    const [at, isMidnight] = [percent(scale, tick.getTime()), tick.getHours() + tick.getMinutes() === 0];
    const text = tick.toLocaleString("en", isMidnight ? { month: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" });
    if (at > 0 && at < 95) ticks.push(h("time", { "--left": `${at}%` }, text));
  }
  return h("div.lane.axis", { "aria-hidden": "true" }, h("span", {}), h("div.track", {}, ticks), h("span", {}));
}

/**
 * @param {string} title
 * @param {number} total
 * @param {HTMLElement[]} lanes
 */
function group(title, total, lanes) {
  const count = lanes.length < total ? `${whole(lanes.length)} of ${whole(total)}; search for the others` : whole(total);
  return lanes.length ? [h("h2", {}, title, " ", h("small", {}, count)), ...lanes] : [];
}

/**
 * Nothing if it lies outside the scale.
 * @param {string} kind
 * @param {Scale} scale
 * @param {number} from
 * @param {number} to
 */
function stretch(kind, scale, from, to) {
  const left = percent(scale, from);
  return from < scale.to && to >= scale.from && h(`i.${kind}`, { "--left": `${left}%`, "--width": `${percent(scale, to) - left}%` });
}

/**
 * @param {(HTMLElement | string)[]} label
 * @param {(HTMLElement | false)[]} marks
 * @param {HTMLElement} note Says in words what the marks show.
 */
const lane = (label, marks, note) => h("div.lane", {}, h("span.what", {}, label), h("div.track", { "aria-hidden": "true" }, marks), note);

/** @type {(text: string, tone?: string, title?: string) => HTMLElement} */
const noteOf = (text, tone = "quiet", title = text) => h(`span.what.${tone}`, { title }, text);

/** @param {TimelineJob} job */
function jobLabel({ namespace, job, workload, needs }) {
  return [h("a.stop", { href: link("story", { namespace, job, name: workload }) }, job), " ", h("small", { title: needs }, `${namespace}, ${needs}`)];
}

/**
 * @param {ReservationRow} row
 * @param {Scale} scale
 */
function reservationLane({ name, phase, start, end, clusterQueue, holds, message, stillRunningCount }, scale) {
  const kind = phase === "Refused" ? "idle" : clusterQueue ? "lent" : "stranded";
  const window = phase === "Active" ? `until ${moment(parse(end))}` : `from ${moment(parse(start))}`;
  const note =
    phase === "Refused"
      ? noteOf(`refused: ${message}`, "bad")
      : noteOf(stillRunningCount ? `${window}; ${whole(stillRunningCount)} in its way` : window, stillRunningCount ? "wait" : "quiet", message);
  return lane([h("b", {}, name), " ", h("small", { title: holds }, holds)], [stretch(kind, scale, parse(start), parse(end ?? start))], note);
}

/**
 * @param {TimelineJob} job
 * @param {Scale} scale
 * @param {string} noLimit
 */
function runningLane(job, scale, noLimit) {
  const [start, evictAt] = [parse(job.admitted), parse(job.evictAt)];
  const end = Math.min(endOf(job, start), evictAt);
  const marks = [stretch(Number.isFinite(end) ? "used" : "endless", scale, start, end), stretch("evicted.mark", scale, evictAt, evictAt)];
  if (job.evictAt) return lane(jobLabel(job), marks, noteOf(`evicted ${moment(evictAt)}`, "wait"));
  return lane(jobLabel(job), marks, noteOf(Number.isFinite(end) ? `at most until ${moment(end)}` : noLimit));
}

/**
 * @param {TimelineJob} job
 * @param {Scale} scale
 */
function waitingLane(job, scale) {
  const [likely, latest] = [parse(job.start.likely), parse(job.start.latest)];
  const marks = [stretch("likely", scale, likely, endOf(job, likely)), stretch("latest.mark", scale, latest, latest)];
  const text = job.start.latest ? `starts by ${moment(latest)}` : job.start.likely ? `likely ${moment(likely)}` : "no start is known";
  return lane(jobLabel(job), marks, job.never ? noteOf("never, as it is", "bad", job.message) : noteOf(text, "quiet", job.message));
}
