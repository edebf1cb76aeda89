// The address decides what is shown, so every state can be linked to. The view is fetched again every few seconds.

import { h, link, morph } from "./dom.js";
import { jobs } from "./jobs.js";
import { nodes } from "./nodes.js";
import { empty } from "./parts.js";
import { queues } from "./queues.js";
import { story } from "./story.js";

const REFRESH_MS = 2000;
const ADVICE_LIFETIME_MS = 15000;
const TYPING_MS = 150;
const VIEWS = ["queues", "jobs", "nodes"];

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const main = byId("view");

let timer = 0;
let turn = 0;
let drawn = "";
/** @type {{about: string, askedAt: number, advice: Advice | null}} */
let tried = { about: "", askedAt: 0, advice: null };

function address() {
  const [path = "", query = ""] = location.hash.slice(2).split("?");
  const view = [...VIEWS, "story"].includes(path) ? path : "queues";
  return { view, wishes: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} view
 * @param {Wishes} wishes
 * @returns {Promise<Answer<unknown>>}
 */
async function ask(view, wishes) {
  const response = await fetch(`api/${view}?${new URLSearchParams(wishes).toString()}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Trying changes can take seconds, so the story does not wait for it.
 * @param {Wishes} wishes
 */
function adviceOn(wishes) {
  const about = link("story", wishes);
  if (tried.about !== about) tried = { about, askedAt: 0, advice: null };
  const own = tried;
  if (Date.now() - own.askedAt > ADVICE_LIFETIME_MS) {
    own.askedAt = Infinity;
    ask("advice", wishes)
      .then(({ data }) => (own.advice = /** @type {Advice | null} */ (data)))
      .catch(() => null)
      .finally(() => {
        own.askedAt = Date.now();
        if (tried === own) void refresh();
      });
  }
  return own.advice;
}

/**
 * @param {string} view
 * @param {Wishes} wishes
 * @param {Answer<unknown>} answer
 */
function draw(view, wishes, { ready, at, data }) {
  const now = Date.parse(at ?? "");
  if (!ready) return [empty("Reading the cluster…")];
  if (view === "jobs") return jobs(/** @type {Jobs} */ (data), wishes, now);
  if (view === "nodes") return nodes(/** @type {Nodes} */ (data), wishes);
  if (view === "story") return story(/** @type {Story | null} */ (data), wishes, now, adviceOn(wishes));
  return queues(/** @type {Queues} */ (data), wishes);
}

/**
 * @param {string} tone
 * @param {string} text
 */
function pulse(tone, text) {
  morph(byId("pulse"), h("span", {}, h(`span.pill.${tone}`, {}, text)));
}

async function refresh() {
  clearTimeout(timer);
  const [own, started, { view, wishes }] = [++turn, Date.now(), address()];
  try {
    const answer = await ask(view, wishes);
    if (own !== turn) return;
    // The map shows no ages, and is the one view that is large.
    const gist = view === "nodes" ? location.hash + JSON.stringify([answer.ready, answer.data]) : "";
    if (!gist || gist !== drawn) morph(main, h("main", {}, draw(view, wishes, answer)));
    drawn = gist;
    main.dataset.shows = answer.ready ? location.hash : "loading";
    byId("unseen").textContent = answer.unseen.length ? `You may not see ${answer.unseen.join(", ")}.` : "";
    if (answer.outage) pulse("bad", `Cluster out of reach: ${answer.outage}`);
    else if (answer.live) pulse("good", "Live");
    else pulse("quiet", `Snapshot of ${new Date(answer.at ?? 0).toLocaleString()}`);
  } catch (error) {
    pulse("bad", error instanceof TypeError ? "Out of date: berth dashboard does not answer" : String(error));
  }
  // A slow answer is asked for less often.
  if (own === turn && !document.hidden) timer = setTimeout(refresh, Math.max(REFRESH_MS, 4 * (Date.now() - started)));
}

function navigate() {
  const { view, wishes } = address();
  const tab = view === "story" ? "jobs" : view;
  for (const anchor of document.querySelectorAll("header nav a")) {
    anchor.setAttribute("aria-current", anchor.getAttribute("href") === link(tab) ? "page" : "false");
  }
  if (document.activeElement !== search) search.value = wishes.search ?? "";
  search.placeholder = `Search ${tab}`;
  document.title = `${wishes.node ?? wishes.name ?? wishes.queue ?? tab} · berth`;
  if (main.dataset.view !== view) {
    if (main.contains(document.activeElement)) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  main.dataset.view = view;
  void refresh();
}

/** @param {number} by */
function step(by) {
  const stops = /** @type {HTMLElement[]} */ ([...main.querySelectorAll("a.stop")]);
  const next = stops.findIndex((stop) => stop === document.activeElement) + by;
  stops[Math.max(0, Math.min(stops.length - 1, next))]?.focus();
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
  const leavesSearch = ["Enter", "ArrowDown"].includes(event.key) ? () => step(1) : undefined;
  const act = event.key === "Escape" ? () => main.focus() : event.target === search ? leavesSearch : KEYS[event.key];
  if (!act) return;
  event.preventDefault();
  act();
});

let typing = 0;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const { view, wishes } = address();
    if (view === "story") location.hash = link("jobs", { search: search.value });
    else location.replace(link(view, { ...wishes, search: search.value, page: 0 }));
  }, TYPING_MS);
});

const theme = localStorage.getItem("theme");
if (theme) document.documentElement.dataset.theme = theme;
byId("theme").addEventListener("click", switchTheme);
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
navigate();
