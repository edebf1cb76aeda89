// Why one job waits, and what would let it run.

import { h, link } from "./dom.js";
import { age, empty, nearestNodes, pill, quotaBars, whole } from "./parts.js";

const STAGE_STATUSES = { passed: "Passed", waiting: "Waits here", blocked: "Stopped here", open: "Open" };

/**
 * @param {Explanation | null} data
 * @param {Query} query
 * @param {number} now
 * @param {Suggestions | null} suggestions Null while changes are being tried.
 */
export function explanation(data, query, now, suggestions) {
  if (!data) {
    const gone = `No queue has ${query.job ?? query.name ?? ""} in ${query.namespace ?? ""} any more.`;
    return [h("section.card", {}, empty(query.job ? `${gone} If it is submitted again, it shows here.` : gone))];
  }
  const { namespace, place, clusterQueue } = data;
  const waits = data.state === "notNow" || data.state === "never";
  const remedies = [...data.remedies, ...(waits ? (suggestions?.remedies ?? []) : [])];
  const map = { namespace, job: data.job, name: data.workload ?? query.name ?? "" };
  const stages = data.stages.map(({ name, mark, text, details }) =>
    h(`li.${mark}`, {}, h("i", { role: "img", "aria-label": STAGE_STATUSES[mark] }), h("b", {}, name), h("div", {}, text, details.map((it) => h("p", {}, it)))),
  );
  const history = data.history.toReversed().map(({ at, about, reason, message }) =>
    h("li", {}, h("time", { datetime: at, title: at }, `${age(at, now)} ago`), h("div", {}, h("b", {}, reason), " ", h("small", {}, about), h("p", {}, message))),
  );
  return [
    h(
      `section.card.verdict.${data.state}`,
      {},
      h("div.head", {}, h("h1", {}, data.job, " ", h("small", {}, `in ${namespace}`)), pill(data.status && !["waiting", "held", "reserved", "running"].includes(data.status) && data.state !== "never" ? data.status : data.state)),
      h("p.message", {}, (data.state === "notNow" && suggestions?.imminent) || data.message),
      [data.leavingQueues, ...data.notes, ...(waits ? (suggestions?.notes ?? []) : [])].map((note) => note && h("p.message", {}, note)),
      data.startMessage && h("p.message", {}, data.startMessage),
      place &&
        h(
          "p.message",
          {},
          `It is number ${whole(place.position)}${place.of ? ` of ${whole(place.of)}` : ""} in `,
          h("a", { href: link("jobs", { queue: clusterQueue, phase: "waiting" }) }, `the line of ${place.line}`),
          ".",
        ),
    ),
    h(
      "div.columns",
      {},
      h(
        "div",
        {},
        stages.length > 0 && card("Its way to a node", h("ol.stages", {}, stages)),
        data.quotas.length > 0 && card(`Quota of ${clusterQueue ?? ""}`, quotaBars(data.quotas)),
        history.length > 0 && card("History", h("ol.history", {}, history)),
      ),
      h(
        "div",
        {},
        waits && (remedies.length > 0 || !suggestions) && card(remedies.some((it) => !it.tried) ? "What may help" : "Any one of these would let it run", suggestionList(remedies)),
        data.nodes.length > 0 &&
          card("Where a pod comes nearest to fitting", nearestNodes(data.nodes, map), h("a.stop", { href: link("nodes", map) }, "Show on the map")),
      ),
    ),
  ];
}

/**
 * @param {string} title
 * @param {...HTMLElement} content
 */
const card = (title, ...content) => h("section.card", {}, h("div.head", {}, h("h2", {}, title)), h("div.body", {}, content));

/** @param {Suggestion[]} remedies */
function suggestionList(remedies) {
  if (remedies.length === 0) return empty("Trying changes on a copy of the cluster…");
  return h("ul.remedies", {}, remedies.map(({ text, commands }) => h("li", {}, text, commands.map((it) => h("code", {}, it)))));
}
