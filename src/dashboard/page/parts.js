// Figures, bars and labels that several views share.

import { h, link } from "./dom.js";

/** @param {number} number */
export const whole = (number) => number.toLocaleString("en");

/**
 * @param {string} resource
 * @param {number} amount In CPUs, bytes or devices.
 */
export function figure(resource, amount) {
  const isBytes = /^(memory$|ephemeral-storage$|hugepages-)/.test(resource);
  const power = isBytes && amount >= 1 ? Math.min(6, Math.floor(Math.log2(amount) / 10)) : 0;
  const number = (amount / 1024 ** power).toLocaleString("en", { maximumFractionDigits: amount < 10 ? 2 : 1 });
  return number + (["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power] ?? "");
}

/**
 * @param {string} since
 * @param {number} now
 */
export function age(since, now) {
  const seconds = Math.max(0, Math.floor((now - Date.parse(since)) / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86400)}d`;
}

/**
 * @param {[kind: string, amount: number][]} parts
 * @param {number} all
 */
export function bar(parts, all) {
  const shown = parts.filter(([, amount]) => amount > 0);
  const width = (/** @type {number} */ amount) => `${((100 * amount) / all).toFixed(1)}%`;
  return h("span.bar", { "aria-hidden": "true" }, shown.map(([kind, amount]) => h(`i.${kind}`, { "--width": width(amount) })));
}

/** @param {Quota[]} quotas */
export function quotaBars(quotas) {
  const rows = quotas.map(({ flavor, resource, nominal, used, ...shared }) => {
    const [borrowed, lent] = [shared.borrowed ?? 0, shared.lent ?? 0];
    const show = (/** @type {number} */ amount) => figure(resource, amount);
    const own = used - borrowed;
    const idle = Math.max(0, (nominal ?? 0) - own - lent);
    return h(
      "div.quota",
      {},
      h("span.what", { title: `${resource} of flavor ${flavor}` }, resource, " ", h("small", {}, flavor)),
      nominal === null ? h("span", {}) : bar([["used", own], ["idle", idle], ["lent", lent], ["borrowed", borrowed]], own + idle + lent + borrowed),
      h(
        "span.figures",
        {},
        h("b", {}, show(used)),
        nominal === null ? " used" : ` of ${show(nominal)}`,
        borrowed > 0 && h("span.borrows", {}, `borrows ${show(borrowed)}`),
        lent > 0 && h("span.lends", {}, `lends ${show(lent)}`),
      ),
    );
  });
  return h("div.quotas", {}, rows);
}

/** @param {[kind: string, text: string][]} entries */
export const legend = (entries) => h("p.legend", {}, entries.map(([kind, text]) => h("span", {}, h(`i.${kind}`, {}), text)));

/** @type {Record<string, [tone: string, text: string]>} */
const STATES = {
  waiting: ["wait", "Waiting"],
  notNow: ["wait", "Not now"],
  never: ["bad", "Never"],
  held: ["quiet", "Held"],
  reserved: ["wait", "In checks"],
  notRunning: ["wait", "Admitted, not running"],
  preempted: ["wait", "Preempted"],
  evicted: ["wait", "Evicted"],
  running: ["good", "Running"],
  succeeded: ["quiet", "Succeeded"],
  failed: ["bad", "Failed"],
  timedout: ["bad", "Timed out"],
  deleted: ["quiet", "Deleted"],
  deactivated: ["quiet", "Deactivated"],
  finished: ["quiet", "Finished"],
  unqueued: ["quiet", "Not queued"],
};

/** @param {string} state */
export function pill(state) {
  const [tone, text] = STATES[state] ?? ["quiet", state];
  return h(`span.pill.${tone}`, {}, text);
}

/**
 * @param {Fit[]} nearest
 * @param {Query} query Of the map that each node leads to.
 */
export function nearestNodes(nearest, query) {
  const rows = nearest.map(({ node, fits, nearness, text }) =>
    h(
      "li",
      {},
      h("a.stop", { href: link("nodes", { ...query, node }) }, node),
      bar([[fits ? "lent" : "borrowed", nearness], ["idle", 1 - nearness]], 1),
      h("p", {}, text),
    ),
  );
  return h("ul.nearest", {}, rows);
}

/**
 * @param {string} view
 * @param {Query} query
 * @param {{total: number, shown: number, pageSize: number}} rows
 */
export function pages(view, query, { total, shown, pageSize }) {
  const page = Number(query.page ?? 0);
  const first = page * pageSize;
  return h(
    "nav.pages",
    { "aria-label": "Pages" },
    page > 0 && total > 0 && h("a", { href: link(view, { ...query, page: Math.min(page, Math.ceil(total / pageSize)) - 1 }) }, "Previous"),
    shown > 0 && h("span", {}, `${whole(first + 1)} to ${whole(first + shown)} of ${whole(total)}`),
    first + pageSize < total && h("a", { href: link(view, { ...query, page: page + 1 }) }, "Next"),
  );
}

/** @param {string} text */
export const empty = (text) => h("p.empty", {}, text);
