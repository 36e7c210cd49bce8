// The view: the window, filter and display options that the user has chosen. It is kept in the
// page's URL, so that it can be shared and the Back button works.

import { now } from "./api.js";
import { DAY, HOUR } from "./format.js";

/**
 * @typedef {{from: number, to: number}} Span Unix milliseconds.
 * @typedef {Record<typeof FIELDS[number], string>} View An empty field has its default.
 */
const FIELDS = /** @type {const} */ ([
  "range", // What the timeline shows: FROM-TO.
  "live", // Instead of a range, this many milliseconds up to now.
  "select", // The part of the range that is profiled: FROM-TO.
  "against", // hour, previous, day, week, or FROM-TO.
  "host",
  "labels", // KEY=VALUE, with commas between.
  "container",
  "pod",
  "process",
  "app",
  "thread",
  "focus", // A pattern for functions, as is the next.
  "ignore",
  "time", // "thread" for thread time, or alloc, exception or lock.
  "by", // container, thread, host, or label:KEY.
  "explain", // Whether the findings are shown.
  "inverted",
  "frames", // "lines", "no-inline" or "threads".
  "search",
  "zoom", // The key of a node of the flame graph.
  "function", // The key of a frame.
  "detail", // "lines" for the hot lines of that frame, in place of its calls.
  "sort", // A column, with a "-" before it for the reverse order.
]);

const SHORTEST_RANGE = 100;
const LONGEST_RANGE = 3650 * DAY;
export const NO_FILTERS = {
  host: "",
  labels: "",
  container: "",
  pod: "",
  process: "",
  app: "",
  thread: "",
  focus: "",
  ignore: "",
};

/** @type {() => void} */
let listener = () => {};
let liveEnd = 0;
let isRevisited = false;

/** @returns {View} */
export function currentView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return /** @type {View} */ (Object.fromEntries(FIELDS.map((it) => [it, fields.get(it) ?? ""])));
}

/** @param {Partial<View>} changes */
function hashWith(changes) {
  const fields = Object.entries({ ...currentView(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields)}`;
}

/** @param {Partial<View>} changes @param {{replace?: boolean}} [how] */
export function change(changes, { replace = false } = {}) {
  const hash = hashWith(changes);
  if (hash === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", hash);
  isRevisited = false;
  listener();
}

/**
 * Clears a field that names what the profile lacks, or it would come back with a later profile.
 * Nothing that is shown changes.
 * @param {"zoom" | "function"} field
 */
export function drop(field) {
  history.replaceState(null, "", hashWith({ [field]: "" }));
}

/** Whether the user came to this view with the browser's Back or Forward button. */
export const cameByHistory = () => isRevisited;

/** @param {() => void} callback */
export function onChange(callback) {
  listener = callback;
  addEventListener("popstate", () => {
    isRevisited = true;
    callback();
  });
}

/** @param {string} text @returns {Span | undefined} */
export function parseSpan(text) {
  const [, from, to] = (/^(\d{1,14})-(\d{1,14})$/.exec(text) ?? []).map(Number);
  return from < to ? { from, to } : undefined;
}

/** @param {Span} span */
export const spanText = ({ from, to }) => `${Math.round(from)}-${Math.round(to)}`;

/** The key of the label that the view groups by, if it does. @param {View} view */
export const groupedLabel = ({ by }) => (by.startsWith("label:") ? by.slice("label:".length) : "");

/** @param {View} view */
export const liveLength = (view) => (/^[1-9]\d{0,11}$/.test(view.live) ? Number(view.live) : 0);

/** Moves the end of a live view to now. Nothing else moves it, so all parts show one window. */
export function advanceLive() {
  liveEnd = now();
}

/** @param {View} view @returns {Span | undefined} Nothing if the address names no time. */
export function namedRange(view) {
  const length = liveLength(view);
  return length ? { from: liveEnd - length, to: liveEnd } : parseSpan(view.range);
}

/** @param {View} view @returns {Span} */
export const rangeOf = (view) => namedRange(view) ?? { from: now() - HOUR, to: now() };

/** The window that is profiled. @param {View} view */
export const windowOf = (view) => parseSpan(view.select) ?? rangeOf(view);

/** @param {View} view @returns {Span | undefined} */
export function baseOf(view) {
  const { from, to } = windowOf(view);
  switch (view.against) {
    case "hour":
      return { from: from - HOUR, to: from };
    case "previous":
      return { from: from - (to - from), to: from };
    case "day":
      return { from: from - DAY, to: to - DAY };
    case "week":
      return { from: from - 7 * DAY, to: to - 7 * DAY };
    default:
      return parseSpan(view.against);
  }
}

/**
 * Keeps the range out of the future, and the selection if it is still in sight.
 * @param {Span} span
 */
export function showRange(span) {
  const length = Math.min(Math.max(span.to - span.from, SHORTEST_RANGE), LONGEST_RANGE);
  const to = Math.max(Math.min((span.from + span.to + length) / 2, now()), length);
  const range = { from: to - length, to };
  const selected = parseSpan(currentView().select);
  const isKept =
    selected &&
    selected.from < range.to &&
    selected.to > range.from &&
    spanText(selected) !== spanText(range);
  change({ range: spanText(range), live: "", ...(isKept ? {} : { select: "" }) });
}

/**
 * Applies changes and stops a live view, so that a selection stays visible.
 * @param {Partial<View>} changes
 */
export function freeze(changes) {
  change({ range: spanText(rangeOf(currentView())), live: "", ...changes });
}
