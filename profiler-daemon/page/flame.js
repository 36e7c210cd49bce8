// The flame graph: zoom, search, and moving about with the pointer or the keys.

/** @import {Scene} from "./flame-draw.js" */
/** @import {FlameGraph} from "./messages.js" */
/** @import {View} from "./view.js" */
import { byId, fill } from "./dom.js";
import { ROW, drawFlame } from "./flame-draw.js";
import { describeNode, showKey } from "./flame-text.js";
import { FlameTree, widthOf } from "./flame-tree.js";
import { percent } from "./format.js";
import { matcher } from "./search.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { change } from "./view.js";

const [element, extent, outline] = ["flame", "flame-extent", "flame-cursor"].map(byId);
/** @type {Scene | undefined} */
let scene;
let searched = "";
let cursor = 0;

/** @param {FlameGraph} graph @param {View} view */
export function showFlame(graph, view) {
  const before = scene?.tree.graph === graph ? scene : undefined;
  const tree = before?.tree ?? new FlameTree(graph);
  const matches = matcher(view.search);
  const found = before && searched === view.search ? before.found : matches && tree.search(matches);
  const zoomed = tree.find(view.zoom);
  if (!before || zoomed !== before.zoomed) {
    cursor = zoomed;
    leave();
  }
  [scene, searched] = [{ tree, zoomed, found, chosen: parseInt(view.function, 36) }, view.search];

  const bound = graph.widest_omitted_ns > 0 ? "at least " : "";
  fill(byId("matched"), found && `${bound}${percent(found.nanos, graph.summary.time_ns)} matched`);
  byId("reset-zoom").hidden = zoomed === 0;
  extent.style.height = `${tree.rowsThrough(zoomed) * ROW + ROW}px`;
  if (zoomed !== before?.zoomed && before) reveal(zoomed);
  showKey(graph);
  paint();
}

function paint() {
  if (!scene || !element.clientWidth) return;
  byId("flame-canvas").style.height = `${element.clientHeight}px`;
  drawFlame(scene, element.clientWidth, element.clientHeight, element.scrollTop);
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

/** @param {number} index */
function reveal(index) {
  if (!scene) return;
  const { top } = boxOf(scene, index);
  element.scrollTop = Math.min(
    Math.max(element.scrollTop, top + 3 * ROW - element.clientHeight),
    top - ROW,
  );
}

/** @param {number} index @param {MouseEvent} [event] */
function point(index, event) {
  if (!scene) return;
  const box = boxOf(scene, index);
  for (const [side, pixels] of Object.entries(box)) outline.style.setProperty(side, `${pixels}px`);
  outline.hidden = false;
  const origin = extent.getBoundingClientRect();
  showTooltip(
    event?.clientX ?? origin.left + box.left,
    event?.clientY ?? origin.top + box.top + 4,
    describeNode(scene.tree, index),
  );
}

function leave() {
  if (!outline.hidden) hideTooltip();
  outline.hidden = true;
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

extent.onpointermove = (event) => {
  const index = nodeUnder(event);
  if (index === undefined) leave();
  else point(index, event);
};
extent.onpointerleave = element.onblur = leave;
extent.onclick = (event) => {
  const index = nodeUnder(event);
  if (index !== undefined) change({ zoom: scene?.tree.keyOf(index) });
};
element.onscroll = paint;
element.onkeydown = (event) => {
  if (!scene || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter") change({ zoom: scene.tree.keyOf(cursor) });
  if (event.key === "Escape") change({ zoom: "" });
  if (!event.key.startsWith("Arrow")) return;
  event.preventDefault();
  cursor = neighbour(scene, event.key) ?? cursor;
  reveal(cursor);
  point(cursor);
};
byId("reset-zoom").onclick = () => change({ zoom: "" });

new ResizeObserver(paint).observe(element);
