// The cohort tree.

import { h, link } from "./dom.js";
import { empty, legend, quotaBars, whole } from "./parts.js";

/** More would make the page slow, and the search finds the rest. */
const MAX_ROWS = 300;

/** @type {(number: number | null, text: string, href: string) => HTMLElement} */
const total = (number, text, href) => h("a.total", { href }, h("b", {}, number === null ? "?" : whole(number)), text);

/**
 * @param {Queues} data
 * @param {Query} query
 */
export function queues({ tree, statuses, nodeCounts, unplaced }, query) {
  /** @param {Status[]} wanted */
  const jobs = (...wanted) => statuses && wanted.reduce((sum, status) => sum + (statuses[status] ?? 0), 0);
  const states = { cordoned: nodeCounts?.cordoned, "not ready": nodeCounts?.notReady, tainted: nodeCounts?.tainted };
  const impaired = Object.entries(states).flatMap(([state, count]) => (count ? [`${whole(count)} ${state}`] : []));
  const rows = tree.flatMap((root) => flatten(root, 0, (query.search ?? "").trim().toLowerCase()));
  return [
    h(
      "section.totals",
      { "aria-label": "Totals" },
      total(jobs("running"), "jobs run", link("jobs", { phase: "admitted" })),
      total(jobs("notRunning", "waiting", "preempted", "evicted", "held", "reserved"), "jobs wait", link("jobs", { phase: "waiting" })),
      total(unplaced, unplaced === 1 ? "pod waits for a node" : "pods wait for a node", link("nodes")),
      total(nodeCounts && nodeCounts.all, ["nodes", ...impaired].join(", "), link("nodes")),
    ),
    h(
      "section.card",
      {},
      h("div.head", {}, h("h1", {}, "Queues"), legend([["used", "used"], ["borrowed", "borrowed"], ["lent", "lent to others"], ["idle", "idle"]])),
      rows.slice(0, MAX_ROWS).map(([row, depth]) => queueRow(row, depth)),
      rows.length > MAX_ROWS && empty(`Search to see the other ${whole(rows.length - MAX_ROWS)}.`),
      rows.length === 0 && empty(tree.length ? "No queue matches." : statuses ? "There are no queues yet." : "There are no queues that you may see."),
    ),
  ];
}

/**
 * The rows that match, with all that is above and below them.
 * @param {QueueRow} row
 * @param {number} depth
 * @param {string} search
 * @returns {[QueueRow, number][]}
 */
function flatten(row, depth, search) {
  const matches = row.name.includes(search);
  const below = row.children.flatMap((child) => flatten(child, depth + 1, matches ? "" : search));
  return matches || below.length ? [[row, depth], ...below] : [];
}

/**
 * @param {QueueRow} row
 * @param {number} depth
 */
export function queueRow({ kind, name, inactive, running, notRunning, waiting, quotas, budget }, depth) {
  const isCohort = kind === "Cohort";
  return h(
    isCohort ? "div.branch.cohort" : "div.branch",
    { "--depth": Math.min(depth, 8) },
    h(
      "div.who",
      {},
      isCohort ? h("b", {}, name) : h("a.stop", { href: link("jobs", { queue: name }) }, name),
      isCohort && h("small", {}, " cohort"),
      h(
        "p",
        {},
        `${whole(running)} ${notRunning === null ? "with quota" : "running"}`,
        notRunning !== null && notRunning > 0 && h("span.pill.wait", {}, `${whole(notRunning)} not running`),
        waiting > 0 && h("span.pill.wait", {}, `${whole(waiting)} waiting`),
      ),
      (budget ?? []).map((line) => h("p", {}, `Budget: ${line}`)),
      inactive && h("p.fault", {}, inactive),
    ),
    quotaBars(quotas),
  );
}
