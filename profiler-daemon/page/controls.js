// Updates all controls when the view changes. The toggles, the search box and the keyboard
// shortcuts are defined here too.

/** @import {View} from "./view.js" */
import { byId, inputById, segments } from "./dom.js";
import { offerDownloads } from "./downloads.js";
import { showFilterControls } from "./filter-controls.js";
import { showLabelControls } from "./label-controls.js";
import { showTimeControls } from "./time-controls.js";
import { baseOf, change, currentView, parseSpan } from "./view.js";

const [search, against] = ["search", "against"].map(inputById);
const invert = (/** @type {string} */ inverted) => change({ inverted, zoom: "" });
const pressDirection = segments(
  "direction",
  [
    ["", "Top down"],
    ["1", "Inverted"],
  ],
  invert,
);
const pressFrames = segments(
  "frames",
  [
    ["", "Functions"],
    ["lines", "Lines"],
    ["no-inline", "No inlined"],
    ["threads", "Threads"],
  ],
  (frames) => change({ frames, zoom: "", function: "" }),
);
const pressClock = segments(
  "clock",
  [
    ["", "CPU time"],
    ["thread", "Thread time"],
    ["alloc", "Allocations"],
    ["exception", "Exceptions"],
    ["lock", "Locks"],
  ],
  (time) => change({ time }),
);
const pressBy = segments(
  "by",
  [
    ["", "By process"],
    ["container", "By container"],
    ["thread", "By thread"],
    ["host", "By host"],
  ],
  (by) => change({ by }),
);

/**
 * @param {View} view
 * @param {boolean} isRefresh Whether only the time of a live view has changed. Text that the user
 *   is typing is then left alone.
 */
export function showControls(view, isRefresh) {
  showTimeControls(view, isRefresh);
  if (isRefresh) return;
  showFilterControls(view);
  showLabelControls(view);
  pressDirection(view.inverted && "1");
  pressFrames(view.frames);
  pressClock(view.time);
  pressBy(view.by);
  against.value = parseSpan(view.against) ? "dragged" : baseOf(view) ? view.against : "";
  search.value = view.search;
  offerDownloads(baseOf(view) !== undefined);
}

against.onchange = () => change({ against: against.value, sort: "" });
// A whole search makes one entry in the browser's history, and not one for each letter.
search.oninput = () => change({ search: search.value }, { replace: currentView().search !== "" });

/** @type {Record<string, () => void>} */
const SHORTCUTS = {
  "/": () => search.select(),
  i: () => invert(currentView().inverted ? "" : "1"),
  l: () => byId("live").click(),
  "+": () => byId("zoom-in").click(),
  "=": () => byId("zoom-in").click(),
  "-": () => byId("zoom-out").click(),
  "[": () => byId("earlier").click(),
  "]": () => byId("later").click(),
  "?": () => byId("help").togglePopover(),
};

addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  const shortcut = SHORTCUTS[event.key?.toLowerCase()];
  const isBrowserShortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (!shortcut || isTyping || isBrowserShortcut) return;
  event.preventDefault();
  shortcut();
});
