// What has run: usage against quota, waiting times, and past jobs.

import { h, link } from "./dom.js";
import { bar, empty, figure, legend, pages, pill, whole } from "./parts.js";

const DAY_SECONDS = 86400;

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)}s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}m`;
  const [amount, unit] = seconds < 2 * DAY_SECONDS ? [seconds / 3600, "h"] : [seconds / DAY_SECONDS, "d"];
  return `${amount.toLocaleString("en", { maximumFractionDigits: 1 })}${unit}`;
}

/** @param {string} time */
const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @type {(value: string, text: string) => HTMLElement} */
const tile = (value, text) => h("div.total", {}, h("b", {}, value), text);

const borrowed = (/** @type {PastFigures} */ it) => (it.hours > 0 ? (it.mean * it.borrowedHours) / it.hours : 0);

/**
 * @param {PastUsage | Unavailable} data
 * @param {Query} query
 */
export function past(data, query) {
  if (!("columns" in data)) return [h("section.card", {}, h("div.head", {}, h("h1", {}, "History")), empty(`It cannot be read: ${data.error}.`))];
  const { totals, resource } = data;
  /** @type {(name: string, choices: string[], chosen: string) => HTMLElement} */
  const tabs = (name, choices, chosen) =>
    h(
      "nav.tabs",
      { "aria-label": name },
      choices.map((text) => h("a", { href: link("history", { ...query, [name]: text, page: 0 }), "aria-current": text === chosen && "true" }, text)),
    );
  const head = h(
    "section.card",
    {},
    h(
      "div.head",
      {},
      h("h1", {}, query.queue ? `History of ${query.queue} ` : "History", query.queue && h("small", {}, h("a", { href: link("history", { ...query, queue: "", page: 0 }) }, "All queues"))),
      h("div.choices", {}, data.resources.length > 1 && tabs("resource", data.resources, resource), tabs("period", data.periods, data.period)),
    ),
    data.error && h("p.remark.bad", {}, `This is as of ${moment(data.at)}. It cannot be read again: ${data.error}.`),
    notes(data).map((text) => h("p.remark", {}, text)),
    data.queues.length === 0 && data.total === 0 && empty("No job ran in this period."),
  );
  if (data.queues.length === 0 && data.total === 0) return [head];
  return [
    head,
    h(
      "section.totals",
      { "aria-label": "Totals" },
      tile(figure(resource, totals.hours), `${resource} hours`),
      tile(figure(resource, totals.preemptedHours), "of them lost to preemption"),
      tile(whole(totals.started), totals.started === 1 ? "job started" : "jobs started"),
      tile(totals.started ? duration(totals.medianWait) : "–", totals.started ? `median wait; 90% within ${duration(totals.p90Wait)}` : "median wait"),
    ),
    h("div.columns.even", {}, usageChart(data), waitChart(data)),
    !query.queue && queueTable(data, query),
    jobTable(data, query),
  ];
}

/** @param {PastUsage} data */
function notes({ notes: others, columns, usageStart, jobsStart }) {
  const isLate = (/** @type {string} */ start) => Date.parse(start) > Date.parse(columns[0]?.start ?? "");
  const starts = usageStart === jobsStart ? { Records: jobsStart } : { "Records of usage": usageStart, "Records of jobs": jobsStart };
  return [...Object.entries(starts).flatMap(([what, start]) => (start && isLate(start) ? [`${what} start at ${moment(start)}.`] : [])), ...others];
}

/**
 * @param {PastUsage} data
 * @param {object} chart
 * @param {string | null} chart.completeFrom Earlier columns are shaded.
 * @param {number | null} chart.line
 * @param {(amount: number) => string} chart.show
 * @param {(figures: PastFigures) => [kind: string, amount: number][]} chart.parts From the bottom up.
 * @param {(figures: PastFigures) => string} chart.describe
 */
function columnChart({ columns, stepSeconds }, { completeFrom, line, show, parts, describe }) {
  const top = Math.max(line ?? 0, ...columns.map(({ figures }) => parts(figures).reduce((sum, [, amount]) => sum + amount, 0))) || 1;
  const height = (/** @type {number} */ amount) => `${((100 * amount) / top).toFixed(2)}%`;
  // Usage is stored by the days of UTC.
  /** @type {Intl.DateTimeFormatOptions} */
  const form = stepSeconds < DAY_SECONDS ? { timeStyle: "short" } : { month: "short", day: "numeric", timeZone: "UTC" };
  const format = new Intl.DateTimeFormat(undefined, form);
  const spacing = Math.ceil(columns.length / 4);
  const drawn = columns.map(({ start, figures }, index) => {
    const [when, isIncomplete] = [format.format(new Date(start)), Date.parse(start) < Date.parse(completeFrom ?? "")];
    const text = `${stepSeconds > DAY_SECONDS ? "Week from " : ""}${when}: ${describe(figures)}${isIncomplete ? ". Records are missing." : ""}`;
    return h(
      isIncomplete ? "li.incomplete" : "li",
      { title: text, "aria-label": text },
      parts(figures).map(([kind, amount]) => amount > 0 && h(`i.${kind}`, { "--height": height(amount) })),
      index % spacing === 0 && h("time", { datetime: start }, when),
    );
  });
  return h(
    "div.chart",
    {},
    h("div.scale", { "aria-hidden": "true" }, [top, top / 2, 0].map((amount) => h("span", {}, show(amount)))),
    h("div.plot", {}, h("ol", {}, drawn), line !== null && h("hr", { "--height": height(line) })),
  );
}

/**
 * @param {PastUsage} data
 * @param {string | null} start
 * @returns {[string, string][]}
 */
const missing = ({ columns }, start) => (Date.parse(start ?? "") > Date.parse(columns[0]?.start ?? "") ? [["incomplete", "records missing"]] : []);

/** @param {PastUsage} data */
function usageChart(data) {
  const { resource, quota, usageStart, columns, stepSeconds } = data;
  const show = (/** @type {number} */ amount) => figure(resource, amount);
  /** @type {[string, string][]} */
  const entries = [["used", `mean by ${stepSeconds < DAY_SECONDS ? "hour" : stepSeconds > DAY_SECONDS ? "week" : "day (UTC)"}`]];
  if (columns.some(({ figures }) => figures.borrowedHours > 0)) entries.push(["borrowed", "borrowed"]);
  if (quota !== null) entries.push(["limit", `today's quota, ${show(quota)}`]);
  return h(
    "section.card.usage",
    {},
    h("div.head", {}, h("h2", {}, `Use of ${resource}`), legend([...entries, ...missing(data, usageStart)])),
    columnChart(data, {
      completeFrom: usageStart,
      line: quota,
      show,
      parts: (it) => [["used", it.mean - borrowed(it)], ["borrowed", borrowed(it)]],
      describe: (it) => `${show(it.mean)} in use${borrowed(it) > 0 ? `, ${show(borrowed(it))} of them borrowed` : ""}`,
    }),
  );
}

/** @param {PastUsage} data */
function waitChart(data) {
  return h(
    "section.card.waits",
    {},
    h("div.head", {}, h("h2", {}, "Wait before the first start"), legend([["used", "median"], ["tail", "90th percentile"], ...missing(data, data.jobsStart)])),
    columnChart(data, {
      completeFrom: data.jobsStart,
      line: null,
      show: duration,
      parts: (it) => [["used", it.medianWait], ["tail", it.p90Wait - it.medianWait]],
      describe: (it) => (it.started ? `${whole(it.started)} started, half within ${duration(it.medianWait)} and 90% within ${duration(it.p90Wait)}` : "none started"),
    }),
  );
}

/**
 * @param {string[]} heads
 * @param {HTMLElement[]} rows
 */
const table = (heads, rows) => h("table", {}, h("thead", {}, h("tr", {}, heads.map((text) => h("th", { scope: "col" }, text)))), h("tbody", {}, rows));

/**
 * @param {PastUsage} data
 * @param {Query} query
 */
function queueTable({ queues, moreQueues, resource }, query) {
  const show = (/** @type {number} */ amount) => figure(resource, amount);
  const rows = queues.map(({ name, quota, figures }) => {
    const { mean, started } = figures;
    const waits = [figures.medianWait, figures.p90Wait].map((wait) => (started ? duration(wait) : ""));
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, h("a.stop", { href: link("history", { ...query, queue: name, page: 0 }) }, name)),
      h(
        "td.mean",
        {},
        quota === null ? show(mean) : `${show(mean)} of ${show(quota)}`,
        quota !== null && bar([["used", Math.min(mean, quota)], ["idle", quota - mean], ["borrowed", mean - quota]], Math.max(mean, quota)),
      ),
      [show(figures.hours), show(figures.borrowedHours), show(figures.preemptedHours), whole(started), ...waits].map((text) => h("td.number", {}, text)),
    );
  });
  return h(
    "section.card.by-queue",
    {},
    h("div.head", {}, h("h2", {}, `Queues by their use of ${resource}`)),
    table(["Queue", "Mean use", "Hours", "Borrowed", "Lost to preemption", "Jobs started", "Median wait", "90th percentile"], rows),
    moreQueues > 0 && empty(`${whole(moreQueues)} more used less. berth usage --by queue lists them all.`),
  );
}

/**
 * @param {PastUsage} data
 * @param {Query} query
 */
function jobTable({ rows, total, pageSize }, query) {
  const heads = ["Job", "User", "Queue", "Outcome", "Submitted", "Waited", "Ran", "Needs", "Evictions", "Nodes"];
  return h(
    "section.card.past-jobs",
    {},
    h("div.head", {}, h("h2", {}, "Jobs, the latest first")),
    rows.length === 0 ? empty(total > 0 ? "There are not that many pages." : "No job matches.") : table(heads, rows.map((row) => jobRow(row, query))),
    pages("history", query, { total, shown: rows.length, pageSize }),
  );
}

/**
 * @param {PastJob} row
 * @param {Query} query
 */
function jobRow(row, query) {
  const { namespace, job, user, clusterQueue, nodes } = row;
  const needs = Object.entries(row.requests).map(([resource, amount]) => `${figure(resource, amount)}\u00a0${resource}`);
  const allNodes = nodes.join(", ") + (row.hasMoreNodes ? " and more" : "");
  return h(
    "tr",
    {},
    h("td.job", {}, row.ended ? h("b", {}, job) : h("a.stop", { href: link("story", { namespace, job, name: row.workload }) }, job), h("small", {}, namespace)),
    h("td.user", {}, user && h("a", { href: link("history", { ...query, search: user, page: 0 }) }, user)),
    h("td", {}, h("a", { href: link("history", { ...query, queue: clusterQueue, page: 0 }) }, clusterQueue)),
    h("td", { title: row.message }, pill(row.outcome.toLowerCase())),
    h("td.number", {}, moment(row.submitted)),
    h("td.number", {}, duration(row.waitSeconds)),
    h("td.number", {}, duration(row.runSeconds)),
    h("td", {}, needs.join(", ")),
    h("td", {}, Object.entries(row.evictionCauses).map(([cause, count]) => `${count}\u00a0${cause}`).join(", ")),
    h("td.hosts", { title: allNodes }, nodes.length > 2 ? `${nodes[0]} and others` : allNodes),
  );
}
