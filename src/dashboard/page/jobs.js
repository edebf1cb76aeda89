// Lists of jobs: those of a queue, or whatever a search finds.

import { h, link } from "./dom.js";
import { age, empty, pages, pill, whole } from "./parts.js";
import { queueRow } from "./queues.js";

const PHASES = { "": "All", waiting: "Waiting", admitted: "Admitted", finished: "Finished" };

/**
 * The other columns have the queue and the needs, so of a shortage only the figures are news.
 * @param {string} message
 */
const shorten = (message) => message.replace(/^Waiting for (quota|room) .* As of \S+, /, "For $1: ");

/**
 * @param {Jobs} data
 * @param {Query} query
 * @param {number} now
 */
export function jobs({ total, rows, pageSize, queue }, query, now) {
  const tabs = Object.entries(PHASES).map(([phase, text]) =>
    h("a", { href: link("jobs", { ...query, phase, page: 0 }), "aria-current": (query.phase ?? "") === phase && "true" }, text),
  );
  const hasStarts = rows.some(({ start }) => start.likely || start.latest);
  const heads = ["Place", "Job", "State", "Queue", "Needs", "Priority", "Age", ...(hasStarts ? ["Start"] : []), "Why it waits"];
  return [
    queue && h("section.card", {}, queueRow(queue, 0)),
    h(
      "section.card",
      {},
      h("div.head", {}, h("h1", {}, query.queue ? `Jobs in ${query.queue}` : "Jobs"), h("nav.tabs", { "aria-label": "State" }, tabs)),
      rows.length === 0
        ? empty(total > 0 ? "There are not that many pages." : "No job matches.")
        : h(
            "table",
            {},
            h("thead", {}, h("tr", {}, heads.map((text) => h("th", { scope: "col" }, text)))),
            h("tbody", {}, rows.map((row) => jobRow(row, hasStarts, now))),
          ),
      pages("jobs", query, { total, shown: rows.length, pageSize }),
    ),
  ];
}

/**
 * Rounded up, so that a latest start never reads earlier than it is.
 * @param {string} tag
 * @param {string} words
 * @param {string | undefined} time
 * @param {number} now
 */
function startTime(tag, words, time, now) {
  if (!time) return null;
  const seconds = Math.ceil((Date.parse(time) - now) / 1000);
  const span = seconds < 120 ? `${seconds}s` : seconds < 7200 ? `${Math.ceil(seconds / 60)}m` : `${Math.ceil(seconds / 3600)}h`;
  return h(tag, { title: time }, `${words} ${seconds > 0 ? `in ${span}` : "now"}`);
}

/**
 * @param {JobRow} row
 * @param {boolean} hasStarts
 * @param {number} now
 */
function jobRow(row, hasStarts, now) {
  const { namespace, clusterQueue } = row;
  return h(
    "tr",
    {},
    h("td.number", {}, row.place && whole(row.place)),
    h("td.job", {}, h("a.stop", { href: link("story", { namespace, job: row.job, name: row.workload }) }, row.job), h("small", {}, namespace)),
    h("td", {}, pill(row.never && row.status === "waiting" ? "never" : row.status)),
    h("td", {}, clusterQueue ? h("a", { href: link("jobs", { queue: clusterQueue }) }, clusterQueue) : row.localQueue),
    h("td", {}, row.needs),
    h("td.number", {}, row.priority),
    h("td.number", {}, age(row.created, now)),
    hasStarts && h("td.job", {}, startTime("span", "likely", row.start.likely, now), startTime("small", "at the latest", row.start.latest, now)),
    h("td.why", { title: row.message }, h("p", {}, shorten(row.message))),
  );
}
