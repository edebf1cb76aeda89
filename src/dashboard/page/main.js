// The address decides what is shown, so every state can be linked to. The view is fetched again every few seconds.

import { h, link, morph } from "./dom.js";
import { past } from "./history.js";
import { jobs } from "./jobs.js";
import { nodes } from "./nodes.js";
import { empty } from "./parts.js";
import { queues } from "./queues.js";
import { explanation } from "./story.js";
import { timeline } from "./timeline.js";

const REFRESH_MS = 2000;
const SUGGESTIONS_LIFETIME_MS = 15000;
const TYPING_MS = 150;
const VIEWS = ["queues", "jobs", "nodes", "timeline", "history"];

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const main = byId("view");

let timer = 0;
let turn = 0;
let drawn = "";
/** The timer of a search that is being typed, and how often Enter was pressed before its results were shown. */
let [typing, earlyEnters] = [0, 0];
/** @type {{about: string, fetchedAt: number, suggestions: Suggestions | null}} */
let tried = { about: "", fetchedAt: 0, suggestions: null };

function address() {
  const [path = "", encoded = ""] = location.hash.slice(2).split("?");
  const view = [...VIEWS, "story"].includes(path) ? path : "queues";
  const query = Object.fromEntries(new URLSearchParams(encoded));
  if (!/^\d{1,9}$/.test(query.page ?? "")) delete query.page;
  return { view, query };
}

/**
 * @param {string} view
 * @param {Query} query
 * @returns {Promise<ViewResponse<unknown>>}
 */
async function fetchView(view, query) {
  const response = await fetch(`api/${view}?${new URLSearchParams(query).toString()}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Trying changes can take seconds, so the explanation does not wait for it. They are dropped when the job's state changes.
 * @param {Query} query
 * @param {Explanation | null} job
 */
function suggestionsFor(query, job) {
  const about = JSON.stringify([job?.namespace, job?.job, job?.workload, job?.state, job?.status, job?.reason]);
  if (tried.about !== about) tried = { about, fetchedAt: 0, suggestions: null };
  const own = tried;
  if (Date.now() - own.fetchedAt > SUGGESTIONS_LIFETIME_MS) {
    own.fetchedAt = Infinity;
    fetchView("advice", query)
      .then(({ data }) => (own.suggestions = /** @type {Suggestions | null} */ (data)))
      .catch(() => null)
      .finally(() => {
        own.fetchedAt = Date.now();
        if (tried === own) void refresh();
      });
  }
  return own.suggestions;
}

/**
 * @param {string} view
 * @param {Query} query
 * @param {ViewResponse<unknown>} response
 */
function draw(view, query, { ready, at, data }) {
  const now = Date.parse(at ?? "");
  if (!ready) return [empty("Reading the cluster…")];
  if (view === "jobs") return jobs(/** @type {Jobs} */ (data), query, now);
  if (view === "nodes") return nodes(/** @type {Nodes} */ (data), query);
  if (view === "history") return past(/** @type {PastUsage | Unavailable} */ (data), query);
  if (view === "timeline") return timeline(/** @type {Timeline} */ (data), query, now);
  if (view === "queues") return queues(/** @type {Queues} */ (data), query);
  const job = /** @type {Explanation | null} */ (data);
  // An address that names only a Workload would lead nowhere once the job is submitted again.
  if (job && !query.job) history.replaceState(null, "", link(view, { ...query, job: job.job }));
  return explanation(job, query, now, suggestionsFor(query, job));
}

/**
 * Rows move as jobs come and go. The focus stays with its link, so that Enter opens what was chosen.
 * @param {HTMLElement} wanted
 */
function redraw(wanted) {
  const chosen = document.activeElement?.matches("a.stop") ? document.activeElement.getAttribute("href") : null;
  morph(main, wanted);
  if (!chosen || main.dataset.shows !== location.hash || document.activeElement?.getAttribute("href") === chosen) return;
  (stops().find((stop) => stop.getAttribute("href") === chosen) ?? main).focus({ preventScroll: true });
}

/** @param {ViewResponse<unknown>} response */
function showNotices({ outage, confirmedAt, namespace, forbiddenNamespace }) {
  const notices = [
    outage && h("p.notice.bad", {}, `This is the last known state, of ${new Date(confirmedAt ?? 0).toLocaleString()}.`),
    forbiddenNamespace
      ? h("p.notice.wait", {}, `You may not list jobs in the namespace ${forbiddenNamespace}. Name your own: berth dashboard -n NAMESPACE`)
      : namespace && h("p.notice.quiet", {}, `Only the jobs of the namespace ${namespace} are listed.`),
  ];
  morph(byId("notices"), h("div", {}, notices));
  main.classList.toggle("old", Boolean(outage));
}

/**
 * @param {string} tone
 * @param {string} text
 */
function showStatus(tone, text) {
  morph(byId("pulse"), h("span", {}, h(`span.pill.${tone}`, {}, text)));
}

async function refresh() {
  clearTimeout(timer);
  const [own, started, { view, query }] = [++turn, Date.now(), address()];
  try {
    const response = await fetchView(view, query);
    if (own !== turn) return;
    // The map shows no ages, and is the one view that is large.
    const fingerprint = view === "nodes" ? location.hash + JSON.stringify([response.ready, response.data]) : "";
    if (!fingerprint || fingerprint !== drawn) redraw(h("main", {}, draw(view, query, response)));
    drawn = fingerprint;
    main.dataset.shows = response.ready ? location.hash : "loading";
    byId("unseen").textContent = response.unseen.length ? `You may not see ${response.unseen.join(", ")}.` : "";
    showNotices(response);
    if (hasResults()) for (; earlyEnters > 0; earlyEnters--) enter();
    if (response.outage) showStatus("bad", `Cluster out of reach: ${response.outage}`);
    else if (response.live) showStatus("good", "Live");
    else showStatus("quiet", `Snapshot of ${new Date(response.at ?? 0).toLocaleString()}`);
  } catch (error) {
    main.classList.add("old");
    showStatus("bad", error instanceof TypeError ? "Out of date: berth dashboard does not answer" : String(error));
  }
  // A slow view is fetched less often.
  if (own === turn && !document.hidden) timer = setTimeout(refresh, Math.max(REFRESH_MS, 4 * (Date.now() - started)));
}

function navigate() {
  const { view, query } = address();
  const tab = view === "story" ? "jobs" : view;
  for (const anchor of document.querySelectorAll("header nav a")) {
    anchor.setAttribute("aria-current", anchor.getAttribute("href") === link(tab) ? "page" : "false");
  }
  if (document.activeElement !== search) search.value = query.search ?? "";
  search.placeholder = `Search ${tab}`;
  document.title = `${query.node ?? query.job ?? query.name ?? query.queue ?? tab} · berth`;
  if (main.dataset.view !== view || main.dataset.page !== (query.page ?? "0")) {
    if (main.contains(document.activeElement)) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  main.dataset.view = view;
  main.dataset.page = query.page ?? "0";
  void refresh();
}

const stops = () => /** @type {HTMLElement[]} */ ([...main.querySelectorAll("a.stop")]);

/** @param {number} by */
function step(by) {
  const all = stops();
  const next = all.findIndex((stop) => stop === document.activeElement) + by;
  all[Math.max(0, Math.min(all.length - 1, next))]?.focus();
}

/** Whether the page shows the results for what has been typed. */
const hasResults = () => !typing && main.dataset.shows === location.hash;

/** The first Enter goes from the search to its first result, and the second opens that. */
function enter() {
  if (!hasResults()) earlyEnters++;
  else if (document.activeElement === search) (/** @type {HTMLElement | null} */ (main.querySelector("td a.stop")) ?? stops()[0])?.focus();
  else stops().find((stop) => stop === document.activeElement)?.click();
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

/** @type {Record<string, () => void>} */
const KEYS = {
  ...Object.fromEntries(VIEWS.map((view, index) => [index + 1, () => (location.hash = link(view))])),
  "/": () => {
    search.focus();
    search.select();
  },
  j: () => step(1),
  k: () => step(-1),
  t: switchTheme,
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const leavesSearch = ["Enter", "ArrowDown"].includes(event.key) ? enter : undefined;
  const act = event.key === "Escape" ? () => main.focus() : event.target === search ? leavesSearch : KEYS[event.key];
  if (!act) return;
  event.preventDefault();
  act();
});

search.addEventListener("input", () => {
  clearTimeout(typing);
  earlyEnters = 0;
  typing = setTimeout(() => {
    typing = 0;
    const { view, query } = address();
    if (view === "story") location.hash = link("jobs", { search: search.value });
    else location.replace(link(view, { ...query, search: search.value, page: 0 }));
    if (hasResults()) void refresh();
  }, TYPING_MS);
});

const theme = localStorage.getItem("theme");
if (theme) document.documentElement.dataset.theme = theme;
byId("theme").addEventListener("click", switchTheme);
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
navigate();
