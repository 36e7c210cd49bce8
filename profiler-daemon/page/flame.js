// The flame graph: zoom, search, and moving about with the pointer or the keys.

/** @import {Scene} from "./flame-draw.js" */
/** @import {FlameGraph} from "./messages.js" */
/** @import {View} from "./view.js" */
import { byId } from "./dom.js";
import { ROW, drawFlame } from "./flame-draw.js";
import { showMatches, widestMatch } from "./flame-search.js";
import { describeNode, showKey, showZoom } from "./flame-text.js";
import { FlameTree, widthOf } from "./flame-tree.js";
import { frameKey } from "./keys.js";
import { isCode } from "./messages.js";
import { parseSearch } from "./search.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { cameByHistory, change, currentView, drop } from "./view.js";

const [element, extent, outline] = ["flame", "flame-extent", "flame-cursor"].map(byId);
/** @type {Scene | undefined} */
let scene;
/** The view that `scene` is of, and its address. @type {View | undefined} */
let shownView;
let shownAddress = "";
/** How far the graph was scrolled at each address, for Back and Forward. @type {Map<string, number>} */
const scrolled = new Map();
/** The node that the keys act on. */
let cursor = 0;
/** What the tooltip is about: the pointer's last event, or the cursor. @type {MouseEvent | "cursor" | undefined} */
let pointed;

/** @param {FlameGraph} graph @param {View} view */
export function showFlame(graph, view) {
  const [before, viewBefore] = [scene, shownView];
  rememberScroll();
  const isSameGraph = before?.tree.graph === graph;
  const tree = isSameGraph ? before.tree : new FlameTree(graph);
  const { matches, problem } = parseSearch(view.search);
  const isSameSearch = isSameGraph && view.search === viewBefore?.search;
  const found = isSameSearch ? before.found : matches && tree.search(matches);
  const zoomed = tree.find(view.zoom);
  if (view.zoom && !zoomed) drop("zoom");
  const keepsCursor = before && (!zoomed || before.tree.keyOf(before.zoomed) === view.zoom);
  cursor = (keepsCursor && tree.find(before.tree.keyOf(cursor))) || zoomed;
  scene = { tree, zoomed, found, chosen: parseInt(view.function, 36) };
  shownView = view;

  showMatches(scene, problem);
  showZoom(scene);
  showKey(graph);
  extent.style.height = `${tree.rowsThrough(zoomed) * ROW + ROW}px`;
  const isNewAddress = location.hash !== shownAddress;
  shownAddress = location.hash;
  if (isNewAddress) keepPlace(scene, view, viewBefore);
  paint();
}

/**
 * Scrolls to what is new in the view, and otherwise not at all.
 * @param {Scene} scene @param {View} view @param {View | undefined} before
 */
function keepPlace(scene, view, before) {
  const remembered = cameByHistory() ? scrolled.get(shownAddress) : undefined;
  if (remembered !== undefined) {
    element.scrollTop = remembered;
    return;
  }
  if (view.inverted !== before?.inverted) element.scrollTop = 0;
  if (scene.zoomed && view.zoom !== before?.zoom) return bringIntoSight(scene, scene.zoomed);
  const match = view.search === before?.search ? undefined : widestMatch(scene);
  if (match !== undefined) bringIntoSight(scene, match);
}

function rememberScroll() {
  if (element.clientWidth) scrolled.set(shownAddress, element.scrollTop);
}

function paint() {
  if (!scene || !element.clientWidth) return;
  rememberScroll();
  byId("flame-canvas").style.height = `${element.clientHeight}px`;
  drawFlame(scene, element.clientWidth, element.clientHeight, element.scrollTop);
  showPointed();
}

/**
 * A node's place, in pixels from the corner of the whole graph.
 * @param {Scene} scene
 * @param {number} index
 */
function boxOf({ tree, zoomed }, index) {
  const scale = element.clientWidth / widthOf(tree.nodes[zoomed]);
  const left = Math.max((tree.starts[index] - tree.starts[zoomed]) * scale, 0);
  const width = Math.min(widthOf(tree.nodes[index]) * scale, element.clientWidth);
  return { left, width, top: (tree.nodes[index].depth + 1) * ROW, height: ROW - 1 };
}

/** @param {Scene} scene @param {number} index */
function isInSight(scene, index) {
  const { top, height } = boxOf(scene, index);
  return top >= element.scrollTop && top + height <= element.scrollTop + element.clientHeight;
}

/** Scrolls as little as it can. @param {Scene} scene @param {number} index */
function reveal(scene, index) {
  const { top } = boxOf(scene, index);
  element.scrollTop = Math.min(
    Math.max(element.scrollTop, top + 3 * ROW - element.clientHeight),
    top - ROW,
  );
}

/**
 * A node that was out of sight comes near the top, so that what lies under it shows too.
 * @param {Scene} scene @param {number} index
 */
function bringIntoSight(scene, index) {
  if (isInSight(scene, index)) reveal(scene, index);
  else element.scrollTop = boxOf(scene, index).top - 2 * ROW;
}

/** The graph can move or change under a pointer that rests, so every paint calls this. */
function showPointed() {
  if (!scene || !pointed) return hidePointed();
  const event = pointed === "cursor" ? undefined : pointed;
  const index = event ? nodeUnder(event) : cursor;
  if (index === undefined || !(event || isInSight(scene, index))) return hidePointed();
  const box = boxOf(scene, index);
  for (const [side, pixels] of Object.entries(box)) outline.style.setProperty(side, `${pixels}px`);
  outline.hidden = false;
  const origin = extent.getBoundingClientRect();
  showTooltip(
    event?.clientX ?? origin.left + box.left,
    event?.clientY ?? origin.top + box.top + 4,
    describeNode(scene, index),
  );
}

function hidePointed() {
  if (!outline.hidden) hideTooltip();
  outline.hidden = true;
}

/** @param {typeof pointed} target */
function point(target) {
  pointed = target;
  showPointed();
}

/**
 * Opens the panel about a node's function. Returns whether it has one.
 * @param {number | undefined} index @param {string} [detail]
 */
function openFunction(index, detail = currentView().detail) {
  const frame = index !== undefined && scene?.tree.frames[scene.tree.nodes[index].frame];
  if (!frame || !isCode(frame)) return false;
  change({ function: frameKey(frame), detail });
  return true;
}

/** @param {MouseEvent} event */
function nodeUnder(event) {
  if (!scene) return undefined;
  const { tree, zoomed } = scene;
  const origin = extent.getBoundingClientRect();
  const nanos =
    tree.starts[zoomed] +
    ((event.clientX - origin.left) / origin.width) * widthOf(tree.nodes[zoomed]);
  return tree.nodeAt(Math.floor((event.clientY - origin.top) / ROW), nanos);
}

/**
 * The node that an arrow key moves to, within the zoomed part.
 * @param {Scene} scene
 * @param {string} key
 */
function neighbour({ tree, zoomed }, key) {
  if (key === "ArrowUp") return tree.parents[cursor];
  if (key === "ArrowDown") {
    const children = tree.children(cursor);
    if (cursor < zoomed) return children.findLast((child) => child <= zoomed);
    return children.sort((a, b) => widthOf(tree.nodes[b]) - widthOf(tree.nodes[a]))[0];
  }
  const step = key === "ArrowLeft" ? -1 : 1;
  for (let index = cursor + step; index > zoomed && index < tree.ends[zoomed]; index += step) {
    if (tree.nodes[index].depth === tree.nodes[cursor].depth) return index;
  }
  return undefined;
}

extent.onpointermove = point;
extent.onpointerleave = element.onblur = () => point(undefined);
// In a narrow window the whole page scrolls, and takes the graph from under the tooltip.
document.addEventListener("scroll", () => point(undefined));
extent.oncontextmenu = (event) => {
  if (openFunction(nodeUnder(event))) event.preventDefault();
};
extent.onclick = (event) => {
  const index = nodeUnder(event);
  if (index !== undefined) change({ zoom: scene?.tree.keyOf(index) });
};
element.onscroll = paint;
element.onkeydown = (event) => {
  if (!scene || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter") change({ zoom: scene.tree.keyOf(cursor) });
  if (event.key === "Escape") change({ zoom: "" });
  if (event.key.toLowerCase() === "c")
    openFunction(pointed instanceof MouseEvent ? nodeUnder(pointed) : cursor);
  if (!event.key.startsWith("Arrow")) return;
  event.preventDefault();
  cursor = neighbour(scene, event.key) ?? cursor;
  reveal(scene, cursor);
  point("cursor");
};
byId("zoom-calls").onclick = () => openFunction(scene?.zoomed, "");
byId("zoom-lines").onclick = () => openFunction(scene?.zoomed, "lines");
byId("reset-zoom").onclick = () => change({ zoom: "" });

new ResizeObserver(paint).observe(element);
