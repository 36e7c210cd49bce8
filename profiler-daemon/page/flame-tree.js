// A flame graph laid out for drawing. Node 0 is the root, and the rest follow depth first.

/** @import {FlameGraph, FlameNode, Frame} from "./messages.js" */
import { frameHash, mix } from "./keys.js";
import { Kind } from "./messages.js";

/**
 * In a comparison, a node is as wide as both windows together, so that code which ran only in the
 * base still shows.
 * @param {FlameNode} node
 */
export const widthOf = (node) => node.total_time_ns + node.base_total_time_ns;

export class FlameTree {
  /** @param {FlameGraph} graph */
  constructor(graph) {
    this.graph = graph;
    /** @type {Frame[]} */
    this.frames = [...graph.frames, { name: "all", module: "", kind: Kind.process, flaw: "" }];
    const { comparison, summary } = graph;
    const base = comparison
      ? (comparison.base.time_ns * comparison.watched_ms) / comparison.base_watched_ms
      : 0;
    /** @type {FlameNode[]} */
    this.nodes = [
      {
        depth: -1,
        frame: graph.frames.length,
        total_samples: summary.samples,
        total_time_ns: summary.time_ns,
        base_total_time_ns: base,
        self_time_ns: 0,
        base_self_time_ns: 0,
      },
      ...graph.nodes,
    ];
    const { length } = this.nodes;
    this.parents = new Uint32Array(length);
    /** The index that follows each node's descendants. */
    this.ends = new Uint32Array(length).fill(length);
    /** Where each node starts, in nanoseconds from the left edge. */
    this.starts = new Float64Array(length);
    /** Where each node's children end. */
    this.filled = new Float64Array(length);
    this.keys = new Uint32Array(length);
    this.frameHashes = this.frames.map(frameHash);

    const open = [0];
    for (let index = 1; index < length; index++) {
      const node = this.nodes[index];
      while (open.length > node.depth + 1) this.ends[open.pop() ?? 0] = index;
      const parent = open[node.depth];
      this.parents[index] = parent;
      this.starts[index] = this.filled[index] = this.filled[parent];
      this.filled[parent] += widthOf(node);
      this.keys[index] = mix(this.keys[parent], this.frameHashes[node.frame]);
      open.push(index);
    }
  }

  /** @param {number} index */
  keyOf(index) {
    return index ? this.keys[index].toString(36) : "";
  }

  /** The node with this key, or else the root. @param {string} key */
  find(key) {
    return Math.max(this.keys.indexOf(parseInt(key, 36)), 0);
  }

  /** @param {number} parent */
  children(parent) {
    const children = [];
    for (let child = parent + 1; child < this.ends[parent]; child = this.ends[child])
      children.push(child);
    return children;
  }

  /** @param {number} row @param {number} nanos From the left. @returns {number | undefined} */
  nodeAt(row, nanos) {
    /** @type {number | undefined} */
    let index = 0;
    for (let depth = 0; depth < row && index !== undefined; depth++) {
      index = this.children(index).find((it) => nanos < this.starts[it] + widthOf(this.nodes[it]));
    }
    return index;
  }

  /** How many rows the graph needs when it is zoomed to this node. @param {number} index */
  rowsThrough(index) {
    let deepest = 0;
    for (let it = index; it < this.ends[index]; it++)
      deepest = Math.max(deepest, this.nodes[it].depth);
    return deepest + 2;
  }

  /**
   * `places` are the matches that lie under no other, so the times count each stack once.
   * @param {(frame: Frame) => boolean} matches
   */
  search(matches) {
    const frames = this.frames.map(matches);
    /** Whether a node or one of its descendants matches. */
    const holders = new Uint8Array(this.nodes.length);
    /** @type {number[]} */
    const places = [];
    let [nanos, baseNanos, countedUntil] = [0, 0, 0];
    this.nodes.forEach((node, index) => {
      if (!frames[node.frame]) return;
      for (let it = index; !holders[it]; it = this.parents[it]) holders[it] = 1;
      if (index < countedUntil) return;
      places.push(index);
      nanos += node.total_time_ns;
      baseNanos += node.base_total_time_ns;
      countedUntil = this.ends[index];
    });
    return { frames, holders, places, nanos, baseNanos };
  }
}
