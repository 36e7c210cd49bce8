// The flame graph's legend, the name of its zoom, and the text of a node's tooltip.

/** @import {Child} from "./dom.js" */
/** @import {Scene} from "./flame-draw.js" */
/** @import {FlameGraph} from "./messages.js" */
import { byId, fill, make, quiet, swatch } from "./dom.js";
import { count, percent, sentence, unitOf } from "./format.js";
import { Kind, SampleType, isCode } from "./messages.js";
import { fitName } from "./names.js";
import { CODE, changeColour, codeColour, ink } from "./palette.js";
import { frameLabel } from "./tables.js";
import { inPageTerms } from "./wording.js";

const TOOLTIP_ROOM = 600;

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

/** @param {Scene} scene */
export function showZoom({ tree: { graph, nodes, frames }, zoomed }) {
  byId("zoom").hidden = zoomed === 0;
  if (zoomed === 0) return;
  const frame = frames[nodes[zoomed].frame];
  const share = percent(nodes[zoomed].total_time_ns, graph.summary.time_ns);
  fill(byId("zoom-name"), frameLabel({ frame }));
  fill(byId("zoom-share"), `${share} of ${unitOf(graph.summary).whole}`);
  for (const id of ["zoom-calls", "zoom-lines"]) byId(id).hidden = !isCode(frame);
}

/** @param {Scene} scene @param {number} index @returns {(Child[] | false)[]} */
export function describeNode({ tree: { graph, nodes, frames }, zoomed }, index) {
  const node = nodes[index];
  const frame = frames[node.frame];
  const { module, kind, flaw, inlined } = frame;
  const { summary, comparison } = graph;
  const { text, signed, whole } = unitOf(summary);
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
      : `${percent(nanos, summary.time_ns)} of ${whole}, ${text(nanos)}`,
  ];
  return [
    [make("b", {}, fitName(frame, TOOLTIP_ROOM))],
    [quiet(origin.filter(Boolean).join(" · "))],
    [
      ...line("Total", node.total_time_ns, node.base_total_time_ns),
      !summary.sample_type && quiet(` (${count(node.total_samples)} samples)`),
    ],
    zoomed > 0 &&
      index > zoomed &&
      !comparison && [
        quiet("That is "),
        `${percent(node.total_time_ns, nodes[zoomed].total_time_ns)} of the zoomed frame`,
      ],
    node.self_time_ns + node.base_self_time_ns > 0 &&
      kind !== Kind.process &&
      line("Self", node.self_time_ns, node.base_self_time_ns),
    flaw !== "" && [
      sentence(
        `${kind === Kind.marker ? "cut" : "no name"}: ${inPageTerms(reason?.explanation ?? flaw.replaceAll("_", " "))}`,
      ),
    ],
    isCode(frame) && [quiet("Right-click for its callers, hot lines and full name")],
  ];
}
