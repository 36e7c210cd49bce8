// The controls that choose the range of the timeline.

/** @import {View} from "./view.js" */
import { now } from "./api.js";
import { byId, segments } from "./dom.js";
import { DAY, HOUR, MINUTE } from "./format.js";
import { showRangeForm } from "./range-form.js";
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
  showRangeForm(range, keepsTyping);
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
