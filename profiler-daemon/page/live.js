// When a live view is refreshed, and what the page says while an answer is late.

import { byId, fill } from "./dom.js";
import { SECOND } from "./format.js";
import { isDragging } from "./timeline.js";

const SHORTEST_PAUSE = 2 * SECOND;
/** A live view waits this many times as long as a refresh takes, to spare the host. */
const PAUSE_FACTOR = 10;
/** The user should soon see that a daemon which was out of order is back. */
const LONGEST_PAUSE_AFTER_OUTAGE = 5 * SECOND;
/** The page explains any wait that is longer than this. */
const PATIENCE = 3 * SECOND;

let timer = 0;
let previousCost = 0;

/** @param {string} text @param {boolean} isLate */
function showDelay(text, isLate) {
  fill(byId("delay"), text);
  byId("delay").className = isLate ? "more" : "quiet";
  byId("ask-again").hidden = !isLate;
  byId("live").classList.toggle("warning", isLate && byId("live").ariaPressed === "true");
}

/** Counts the seconds until the next call of this or of `finishUpdate`. @param {boolean} isLive */
export function expectAnswer(isLive) {
  clearTimeout(timer);
  const began = performance.now();
  const tick = () => {
    const seconds = Math.round((performance.now() - began) / SECOND);
    showDelay(`${isLive ? "Live is stalled: no" : "No"} answer for ${seconds} s`, true);
    timer = setTimeout(tick, SECOND);
  };
  timer = setTimeout(tick, PATIENCE);
}

/**
 * @param {number} cost How many milliseconds the update took.
 * @param {boolean} wasOutage Whether it failed because the daemon or its database is out of order.
 * @param {(() => void) | undefined} refresh What to call after a pause, if the view is live.
 */
export function finishUpdate(cost, wasOutage, refresh) {
  clearTimeout(timer);
  // A costly view is slow every time. One slow update alone is a hang, and no reason to wait.
  const wanted = Math.max(PAUSE_FACTOR * Math.min(cost, previousCost), SHORTEST_PAUSE);
  const pause = wasOutage ? Math.min(wanted, LONGEST_PAUSE_AFTER_OUTAGE) : wanted;
  previousCost = wasOutage ? 0 : cost;
  const isSlow = refresh && pause > LONGEST_PAUSE_AFTER_OUTAGE;
  showDelay(isSlow ? `Live waits ${Math.round(pause / SECOND)} s, to spare the host` : "", false);
  if (refresh) refreshAfter(pause, refresh);
}

/** @param {number} pause @param {() => void} refresh */
function refreshAfter(pause, refresh) {
  timer = setTimeout(() => {
    if (document.hidden || isDragging()) refreshAfter(SHORTEST_PAUSE, refresh);
    else refresh();
  }, pause);
}
