// What the search has found in the flame graph, and the way from one match to the next.

/** @import {Scene} from "./flame-draw.js" */
import { byId, fill } from "./dom.js";
import { widthOf } from "./flame-tree.js";
import { count, percent, unitOf } from "./format.js";
import { change } from "./view.js";

const [output, next] = ["matched", "next-match"].map(byId);
/** @type {Scene | undefined} */
let shown;

/** @param {Scene} scene @param {string | undefined} problem Why the search could not be made. */
export function showMatches(scene, problem) {
  shown = scene;
  const places = scene.found?.places ?? [];
  fill(output, problem ?? describeShare(scene));
  output.classList.toggle("more", problem !== undefined);
  byId("search").ariaInvalid = String(problem !== undefined);
  next.hidden = places.length === 0;
  const position = places.includes(scene.zoomed) ? widestFirst(scene).indexOf(scene.zoomed) + 1 : 0;
  fill(next, position ? `Match ${count(position)} of ${count(places.length)} ›` : "Go to match");
}

/** @param {Scene} scene */
function describeShare({ tree, found }) {
  if (!found) return "";
  const { summary, comparison, widest_omitted_ns: omitted } = tree.graph;
  if (!found.places.length) return omitted ? "No match among the widest frames" : "No match";
  const share = `${percent(found.nanos, summary.time_ns)} of ${unitOf(summary).whole}`;
  const baseShare = percent(found.baseNanos, tree.nodes[0].base_total_time_ns);
  return `${omitted ? "at least " : ""}${share}${comparison ? `, ${baseShare} of the base's` : ""}`;
}

/** @param {Scene} scene */
function widestFirst({ tree, found }) {
  return found?.places.toSorted((a, b) => widthOf(tree.nodes[b]) - widthOf(tree.nodes[a])) ?? [];
}

/** The widest match inside the zoom. @param {Scene} scene @returns {number | undefined} */
export function widestMatch({ tree, zoomed, found }) {
  const inside = found?.places.filter((it) => zoomed <= it && it < tree.ends[zoomed]) ?? [];
  const width = (/** @type {number} */ index) => widthOf(tree.nodes[index]);
  return inside.reduce((widest, it) => (width(it) > width(widest) ? it : widest), inside[0]);
}

/** A zoom reaches even a match that is too narrow to see. @param {1 | -1} step */
function zoomToMatch(step) {
  if (!shown?.found?.places.length) return;
  const places = widestFirst(shown);
  const current = places.indexOf(shown.zoomed);
  const target = current < 0 ? 0 : (current + step + places.length) % places.length;
  // A walk through the matches makes one entry in the browser's history.
  change({ zoom: shown.tree.keyOf(places[target]) }, { replace: current >= 0 });
}

next.onclick = () => zoomToMatch(1);
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") zoomToMatch(event.shiftKey ? -1 : 1);
};
