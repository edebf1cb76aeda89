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
  const heads = ["Place", "Job", "State", "Queue", "Needs", "Priority", "Age", "Why it waits"];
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
            h("tbody", {}, rows.map((row) => jobRow(row, now))),
          ),
      pages("jobs", query, { total, shown: rows.length, pageSize }),
    ),
  ];
}

/**
 * @param {JobRow} row
 * @param {number} now
 */
function jobRow(row, now) {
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
    h("td.why", { title: row.message }, h("p", {}, shorten(row.message))),
  );
}
