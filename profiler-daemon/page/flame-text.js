// The flame graph's legend, and the text of a node's tooltip.

/** @import {Child} from "./dom.js" */
/** @import {FlameTree} from "./flame-tree.js" */
/** @import {FlameGraph} from "./messages.js" */
import { byId, fill, make, quiet, swatch } from "./dom.js";
import { count, duration, percent, sentence, signedDuration } from "./format.js";
import { Kind } from "./messages.js";
import { CODE, changeColour, codeColour, ink } from "./palette.js";

/** @param {FlameGraph} graph */
export function showKey({ comparison, summary, nodes, widest_omitted_ns: omitted }) {
  const changes = { more: changeColour(1), same: changeColour(0), less: changeColour(-1) };
  const kinds = {
    native: codeColour(CODE.native),
    managed: codeColour(CODE.managed),
    kernel: codeColour(CODE.kernel),
    ...(summary.thread_time && { waiting: codeColour(CODE.wait) }),
    "unnamed or cut": codeColour(CODE.flawed),
  };
  const entries = Object.entries({
    ...(comparison ? changes : kinds),
    "too narrow to draw": ink().narrow,
  });
  fill(
    byId("flame-key"),
    ...entries.map(([label, colour]) => make("span", {}, swatch(colour), label)),
    comparison && make("span", {}, "Width is both windows together."),
    omitted > 0 &&
      make(
        "span",
        {},
        `These are the widest ${count(nodes.length)} frames. Filter or select less to see those of ${duration(omitted)} and under.`,
      ),
  );
}

/** @param {FlameTree} tree @param {number} index @returns {(Child[] | false)[]} */
export function describeNode({ graph, nodes, frames }, index) {
  const node = nodes[index];
  const { name, module, kind, flaw, inlined } = frames[node.frame];
  const { summary, comparison } = graph;
  const reason = [...summary.counters, ...(comparison?.base.counters ?? [])].find(
    (it) => it.name === flaw,
  );
  const kindName = index > 0 && Object.entries(Kind).find((it) => it[1] === kind)?.[0];
  const origin = [module, kindName, inlined && "inlined"];
  /** @param {string} label @param {number} nanos @param {number} base */
  const line = (label, nanos, base) => [
    quiet(`${label} `),
    comparison
      ? `${signedDuration(nanos - base)}, from ${duration(base)} to ${duration(nanos)}`
      : `${percent(nanos, summary.time_ns)}, ${duration(nanos)}`,
  ];
  return [
    [make("b", {}, name.length > 600 ? `${name.slice(0, 600)}…` : name)],
    [quiet(origin.filter(Boolean).join(" · "))],
    [
      ...line("Total", node.total_time_ns, node.base_total_time_ns),
      quiet(` (${count(node.total_samples)} samples)`),
    ],
    node.self_time_ns + node.base_self_time_ns > 0 &&
      kind !== Kind.process &&
      line("Self", node.self_time_ns, node.base_self_time_ns),
    flaw !== "" && [
      sentence(
        `${kind === Kind.marker ? "cut" : "no name"}: ${reason?.explanation ?? flaw.replaceAll("_", " ")}`,
      ),
    ],
  ];
}
