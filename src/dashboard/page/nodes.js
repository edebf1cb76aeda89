// The map from zone to rack to node to NUMA node.

import { h, link } from "./dom.js";
import { bar, empty, figure, legend, nearestNodes, whole } from "./parts.js";

/** Up to this many nodes get a tile with their name. */
const MAX_NAMED = 150;
const LABEL_LENGTH = 12;
const MAX_NAME_LENGTH = 253;
const FITS = { fits: "the pod fits", near: "the pod nearly fits", far: "too little room", never: "the pod can never fit" };

/**
 * @param {Nodes} data
 * @param {Query} query
 */
export function nodes({ zones, count, resources, resource, stranded, nearest, chosen }, query) {
  const names = zones.flatMap(([, racks]) => racks).flatMap(([, tiles]) => tiles.map((it) => it.name));
  const shown = names.length;
  const shorten = shown <= MAX_NAMED ? shortener(names) : null;
  const tabs = resources.map((it) => h("a", { href: link("nodes", { ...query, resource: it }), "aria-current": it === resource && "true" }, it));
  const stem = link("nodes", { ...query, node: "" });
  /** @param {Tile} it */
  const tile = (it) => nodeTile(it, `${stem}${stem.includes("?") ? "&" : "?"}node=${encodeURIComponent(it.name)}`, shorten?.(it.name), it.name === query.node);
  const map = zones.map(([zone, racks]) =>
    h(
      "section.zone",
      {},
      (zone || zones.length > 1) && h("h2", {}, zone || "No zone"),
      h("div.racks", {}, racks.map(([rack, tiles]) => h("div.rack", {}, rack && h("h3", {}, rack), h("div.tiles", {}, tiles.map(tile))))),
    ),
  );
  /** @type {[string, string][]} */
  const fitKeys = query.name ? [["fits", "fits"], ["near", "nearly fits"]] : [];
  const isBeside = chosen !== null || nearest.length > 0;
  return [
    h(
      isBeside ? "div.columns.map" : "div",
      {},
      h(
        shown <= MAX_NAMED ? "section.card" : "section.card.dense",
        {},
        h(
          "div.head",
          {},
          h(
            "h1",
            {},
            `${shown < count ? `${whole(shown)} of ` : ""}${whole(count)} ${count === 1 ? "node" : "nodes"} `,
            stranded > 0 && h("span.pill.wait", {}, `${figure(resource, stranded)} ${resource} stranded`),
          ),
          h("nav.tabs", { "aria-label": "Resource" }, tabs),
        ),
        h("div.body", {}, legend([["used", "taken, by NUMA node"], ["stranded", "stranded"], ["idle", "free"], ["trouble", "in trouble"], ["tainted", "tainted"], ...fitKeys]), map),
        shown === 0 && empty(count ? "No node matches." : "There are no nodes that you may see."),
      ),
      isBeside &&
        h(
          "aside",
          {},
          chosen && nodeCard(chosen, query),
          nearest.length > 0 &&
            h(
              "section.card",
              {},
              h("div.head", {}, h("h2", {}, "Nearest for ", h("a", { href: link("story", { namespace: query.namespace, job: query.job, name: query.name }) }, query.job ?? query.name))),
              h("div.body", {}, nearestNodes(nearest, query)),
            ),
        ),
    ),
  ];
}

const withoutDomain = (/** @type {string} */ name) => (name.length > LABEL_LENGTH ? name.replace(/\.[a-z].*/, "") : name);

/**
 * The names of one cluster's nodes tend to start alike and to share a domain, so the end of the first part is kept.
 * @param {string[]} names
 * @returns {(name: string) => string} It gives each of them a different text.
 */
function shortener(names) {
  const areDistinct = (/** @type {(name: string) => string} */ shorten) => new Set(names.map(shorten)).size === names.length;
  const hostOf = areDistinct(withoutDomain) ? withoutDomain : String;
  for (let length = LABEL_LENGTH; length < MAX_NAME_LENGTH; length++) {
    const shorten = (/** @type {string} */ name) => (hostOf(name).length > length ? `…${hostOf(name).slice(1 - length)}` : hostOf(name));
    if (areDistinct(shorten)) return shorten;
  }
  return String;
}

/**
 * @param {Tile} tile
 * @param {string} href
 * @param {string | undefined} label
 * @param {boolean} isChosen
 */
function nodeTile({ name, cells, trouble, taints, fit }, href, label, isChosen) {
  const taken = cells.map(([share, stranded]) => `${share}% taken${stranded ? ", the rest stranded" : ""}`);
  const title = [name, ...taken, trouble, taints && `tainted: ${taints.join(", ")}`, fit && FITS[fit]].filter(Boolean).join("\n");
  return h(
    `a.stop.tile.${fit ?? ""}.${trouble ? "trouble" : taints ? "tainted" : ""}`,
    // With thousands of tiles, Tab passes over them; j and k go through them.
    { href, title, tabindex: !label && !isChosen && -1, "aria-current": isChosen && "true" },
    label && h("span", {}, label),
    cells.map(([share, stranded]) => h(stranded ? "i.strands" : "i", { "--width": `${share}%` })),
  );
}

/** @param {number} index */
const hue = (index) => (215 + index * 67) % 360;

/**
 * @param {Chosen} chosen
 * @param {Query} query
 */
function nodeCard({ row, holdings, fit }, query) {
  /** @param {Unit} unit */
  const square = ({ resource, id, holder, unusable }) => {
    const pod = holder === null ? undefined : holdings.holders[holder];
    const state = pod ? `held by ${pod.namespace}/${pod.pod}` : unusable ? "reserved or unhealthy" : "free";
    return h(pod ? "span.unit.held" : unusable ? "span.unit.unusable" : "span.unit", { title: `${resource} ${id}: ${state}`, "--hue": holder !== null && hue(holder) }, id);
  };
  /** @type {(numa: number | null) => HTMLElement[]} */
  const units = (numa) => {
    const own = holdings.units.filter((unit) => unit.numaNode === numa);
    return [...new Set(own.map((unit) => unit.resource))].map((resource) => h("div.units", {}, own.filter((unit) => unit.resource === resource).map(square)));
  };
  const holders = holdings.holders.map(({ namespace, pod, workload, holds }, index) =>
    h("li", {}, h("span.unit.held", { "--hue": hue(index) }), h("div", {}, h("a", { href: link("story", { namespace, name: workload ?? pod }) }, `${namespace}/${pod}`), h("p", {}, holds))),
  );
  return h(
    "section.card.node",
    {},
    h("div.head", {}, h("h2", {}, row.name, " ", h("small", {}, holdings.policy)), h("a", { href: link("nodes", { ...query, node: "" }) }, "Close")),
    h(
      "div.body",
      {},
      row.trouble && h("p.fault", {}, row.trouble),
      row.taints.length > 0 && h("p.labels", {}, "Taints: ", row.taints.map((taint) => h("code", {}, taint))),
      fit && h("p", {}, `For ${query.job ?? query.name ?? ""}: ${fit.text}.`),
      h("h3", {}, "Requests on the whole node"),
      row.totals.map(resourceRow),
      units(null),
      row.numaNodes.flatMap(({ id, room }) => [h("h3", {}, `NUMA node ${id}`), ...room.map(resourceRow), ...units(id)]),
      holders.length > 0 && [h("h3", {}, "Holders"), h("ul.holders", {}, holders)],
      h("h3", {}, "Labels"),
      h("p.labels", {}, Object.entries(holdings.labels).map(([key, value]) => h("code", {}, `${key}=${value}`))),
    ),
  );
}

/** @param {ResourceRow} row */
function resourceRow({ resource, allocatable, stranded, ...room }) {
  const free = room.free - room.unpinned;
  return h(
    "div.room",
    {},
    h("span.what", {}, resource),
    bar([["used", allocatable - free], [stranded ? "stranded" : "idle", free]], allocatable),
    h(stranded ? "span.borrows" : "span", {}, `${figure(resource, free)} of ${figure(resource, allocatable)} ${stranded ? "stranded" : "free"}`),
  );
}
