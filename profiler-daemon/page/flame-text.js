// The flame graph's legend, and the text of a node's tooltip.

/** @import {Child} from "./dom.js" */
/** @import {FlameTree} from "./flame-tree.js" */
/** @import {FlameGraph} from "./messages.js" */
import { byId, fill, make, quiet, swatch } from "./dom.js";
import { count, percent, sentence, unitOf } from "./format.js";
import { Kind, SampleType, nameOf } from "./messages.js";
import { CODE, changeColour, codeColour, ink } from "./palette.js";

/** @param {FlameGraph} graph */
export function showKey({ comparison, summary, nodes, widest_omitted_ns: omitted }) {
  const changes = { more: changeColour(1), same: changeColour(0), less: changeColour(-1) };
  const hasTypes = [SampleType.alloc, SampleType.exception].includes(summary.sample_type);
  const kinds = {
    native: codeColour(CODE.native),
    managed: codeColour(CODE.managed),
    kernel: codeColour(CODE.kernel),
    ...(summary.thread_time && { waiting: codeColour(CODE.wait) }),
    ...(hasTypes && { type: codeColour(CODE.wait) }),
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
        `These are the widest ${count(nodes.length)} frames. Filter or select less to see those of ${unitOf(summary).text(omitted)} and under.`,
      ),
  );
}

/** @param {FlameTree} tree @param {number} index @returns {(Child[] | false)[]} */
export function describeNode({ graph, nodes, frames }, index) {
  const node = nodes[index];
  const { module, kind, flaw, inlined } = frames[node.frame];
  const name = nameOf(frames[node.frame]);
  const { summary, comparison } = graph;
  const { text, signed } = unitOf(summary);
  const reason = [...summary.counters, ...(comparison?.base.counters ?? [])].find(
    (it) => it.name === flaw,
  );
  const kindName = index > 0 && Object.entries(Kind).find((it) => it[1] === kind)?.[0];
  const origin = [module, kindName, inlined && "inlined"];
  /** @param {string} label @param {number} nanos @param {number} base */
  const line = (label, nanos, base) => [
    quiet(`${label} `),
    comparison
      ? `${signed(nanos - base)}, from ${text(base)} to ${text(nanos)}`
      : `${percent(nanos, summary.time_ns)}, ${text(nanos)}`,
  ];
  return [
    [make("b", {}, name.length > 600 ? `${name.slice(0, 600)}…` : name)],
    [quiet(origin.filter(Boolean).join(" · "))],
    [
      ...line("Total", node.total_time_ns, node.base_total_time_ns),
      !summary.sample_type && quiet(` (${count(node.total_samples)} samples)`),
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
