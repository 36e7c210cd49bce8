// Draws the visible rows of a flame graph. The work grows with the number of pixels, not of nodes.

/** @import {FlameTree} from "./flame-tree.js" */
import { blankCanvas, byId } from "./dom.js";
import { widthOf } from "./flame-tree.js";
import { printable } from "./format.js";
import { fitName } from "./names.js";
import { changeColour, frameColour, ink } from "./palette.js";

export const ROW = 19;
/** Neighbours that are narrower than this many pixels are drawn as one grey block. */
const NARROWEST = 1.5;

/**
 * @typedef {object} Scene
 * @property {FlameTree} tree
 * @property {number} zoomed The node that fills the width.
 * @property {ReturnType<FlameTree["search"]> | undefined} found
 * @property {number} chosen The hash of the frame whose callers are shown.
 */

/** @param {Scene} scene @param {number} width @param {number} height @param {number} scrolled */
export function drawFlame({ tree, zoomed, found, chosen }, width, height, scrolled) {
  const context = blankCanvas("flame-canvas", width, height);
  const { font, fontSize, fontFamily } = getComputedStyle(byId("flame-canvas"));
  context.font = font || `${fontSize} ${fontFamily}`;
  const letter = context.measureText("m").width;
  const { nodes, starts, ends, filled } = tree;
  const scale = width / widthOf(nodes[zoomed]);
  const xOf = (/** @type {number} */ nanos) => (nanos - starts[zoomed]) * scale;
  const yOf = (/** @type {number} */ depth) => (depth + 1) * ROW - scrolled;
  const colours = ink();
  /** @type {string[]} */
  const frameColours = [];

  /** @param {number} index @param {number} left @param {number} right @param {boolean} isFaint */
  function drawNode(index, left, right, isFaint) {
    const node = nodes[index];
    const y = yOf(node.depth);
    if (y <= -ROW || y >= height) return;
    const [x, span] = [Math.round(left), Math.max(Math.round(right) - Math.round(left) - 1, 1)];
    const isMatch = found?.frames[node.frame];
    context.globalAlpha = isFaint ? 0.45 : 1;
    if (isMatch) context.fillStyle = colours.match;
    else if (found) context.fillStyle = colours.unmatched;
    else if (tree.graph.comparison)
      context.fillStyle = changeColour(
        (node.total_time_ns - node.base_total_time_ns) / widthOf(node),
      );
    else context.fillStyle = frameColours[node.frame] ??= frameColour(tree.frames[node.frame]);
    context.fillRect(x, y, span, ROW - 1);
    context.globalAlpha = isFaint || (found && !isMatch) ? 0.7 : 1;
    context.fillStyle = colours.text;
    if (tree.frameHashes[node.frame] === chosen) context.fillRect(x, y + ROW - 3, span, 2);
    const room = Math.floor((span - 7) / letter);
    if (room < 3) return;
    const name = fitName(tree.frames[node.frame], room);
    context.fillText(printable(name), x + 4, y + ROW / 2, span - 6);
  }

  /**
   * @param {number} depth
   * @param {number} left
   * @param {number} right
   * @param {boolean} holdsMatch
   */
  function drawNarrow(depth, left, right, holdsMatch) {
    if (right - left < 0.5 && !holdsMatch) return;
    context.globalAlpha = 1;
    context.fillStyle = holdsMatch ? colours.match : colours.narrow;
    context.fillRect(
      Math.round(left),
      yOf(depth),
      Math.max(Math.round(right) - Math.round(left) - 1, 1),
      ROW - 1,
    );
  }

  for (let index = zoomed; index > 0; index = tree.parents[index])
    drawNode(tree.parents[index], 0, width, true);
  const pending = [zoomed];
  for (let parent = pending.pop(); parent !== undefined; parent = pending.pop()) {
    const node = nodes[parent];
    const end = starts[parent] + widthOf(node);
    drawNode(parent, xOf(starts[parent]), xOf(end), false);
    if (yOf(node.depth + 1) >= height) continue;
    let [narrowFrom, holdsMatch] = [xOf(starts[parent]), false];
    for (let child = parent + 1; child < ends[parent]; child = ends[child]) {
      const [left, span] = [xOf(starts[child]), widthOf(nodes[child]) * scale];
      const isWide = span >= NARROWEST;
      const hasMatch = found?.holders[child] === 1;
      // A block ends where search matches start or stop, so that only the matches are highlighted.
      if (isWide || (hasMatch !== holdsMatch && left - narrowFrom >= 1)) {
        drawNarrow(node.depth + 1, narrowFrom, left, holdsMatch);
        [narrowFrom, holdsMatch] = [isWide ? left + span : left, false];
      }
      if (isWide) pending.push(child);
      else holdsMatch ||= hasMatch;
    }
    drawNarrow(node.depth + 1, narrowFrom, xOf(filled[parent]), holdsMatch);
    // Nodes that the daemon left out are drawn grey, since an empty space would look like self
    // time.
    drawNarrow(
      node.depth + 1,
      xOf(filled[parent]),
      xOf(end - node.self_time_ns - node.base_self_time_ns),
      false,
    );
  }
}
