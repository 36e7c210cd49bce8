// The controls that choose the range of the timeline.

/** @import {View} from "./view.js" */
import { now } from "./api.js";
import { byId, inputById, segments } from "./dom.js";
import { DAY, HOUR, MINUTE, clock, date, precision } from "./format.js";
import { parseMoment } from "./moment.js";
import { zoomToSelection } from "./timeline.js";
import {
  advanceLive,
  change,
  currentView,
  freeze,
  liveLength,
  parseSpan,
  rangeOf,
  showRange,
  spanText,
} from "./view.js";

export const PRESETS = {
  "1m": MINUTE,
  "5m": 5 * MINUTE,
  "15m": 15 * MINUTE,
  "1h": HOUR,
  "6h": 6 * HOUR,
  "24h": DAY,
  "7d": 7 * DAY,
};
const [from, to] = ["from", "to"].map(inputById);

const pressPreset = segments(
  "presets",
  Object.entries(PRESETS).map(([label, length]) => [String(length), label]),
  (length) => showLatest(Number(length), liveLength(currentView()) > 0),
);

/** @param {number} length @param {boolean} isLive */
function showLatest(length, isLive) {
  const end = now();
  advanceLive();
  const range = isLive ? "" : spanText({ from: end - length, to: end });
  change({ range, live: isLive ? String(length) : "", select: "" });
}

/** @param {View} view @param {boolean} keepsTyping */
export function showTimeControls(view, keepsTyping) {
  const range = rangeOf(view);
  const length = range.to - range.from;
  pressPreset(now() - range.to < Math.max(length / 4, MINUTE) ? String(length) : "");
  byId("live").ariaPressed = String(liveLength(view) > 0);
  const hasSelection = parseSpan(view.select) !== undefined;
  for (const id of ["zoom-selection", "clear-selection"])
    byId(id).toggleAttribute("disabled", !hasSelection);
  byId("hint").hidden = hasSelection;
  if (keepsTyping && byId("range").contains(document.activeElement)) return;
  from.value = `${date(range.from)} ${clock(range.from, precision(range))}`;
  to.value = `${date(range.to)} ${clock(range.to, precision(range))}`;
  clearErrors();
}

function clearErrors() {
  for (const input of [from, to]) input.setCustomValidity("");
}

/** @param {HTMLInputElement} input @param {string} text */
function showError(input, text) {
  input.setCustomValidity(text);
  input.reportValidity();
}

/**
 * @param {number} factor
 * @param {number} shift How far to move, as a multiple of the range's length.
 */
function move(factor, shift) {
  const view = currentView();
  const range = rangeOf(view);
  const focus = (factor < 1 && parseSpan(view.select)) || range;
  const middle = (focus.from + focus.to) / 2 + shift * (range.to - range.from);
  const half = (factor * (range.to - range.from)) / 2;
  showRange({ from: middle - half, to: middle + half });
}

byId("range").oninput = clearErrors;
byId("range").onsubmit = (event) => {
  event.preventDefault();
  const [start, end] = [from.value, to.value.trim() || "now"].map((text) =>
    parseMoment(text, now()),
  );
  const expected = "Write a time such as 03:12, 2026-03-01 03:12, 10m ago or now.";
  if (start === undefined || start < 0) return showError(from, expected);
  if (end === undefined) return showError(to, expected);
  if (start >= now()) return showError(from, "This is in the future.");
  if (start >= end) return showError(to, "The end must come after the start.");
  change({ range: spanText({ from: start, to: Math.min(end, now()) }), live: "", select: "" });
};
byId("live").onclick = () => {
  const view = currentView();
  const range = rangeOf(view);
  if (liveLength(view)) freeze({});
  else showLatest(Math.max(range.to - range.from, MINUTE / 6), true);
};
byId("zoom-in").onclick = () => move(1 / 3, 0);
byId("zoom-out").onclick = () => move(3, 0);
byId("earlier").onclick = () => move(1, -0.5);
byId("later").onclick = () => move(1, 0.5);
byId("zoom-selection").onclick = zoomToSelection;
byId("clear-selection").onclick = () => change({ select: "" });
