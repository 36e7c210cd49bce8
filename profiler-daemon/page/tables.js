// The tables beside the flame graph: groups, functions, and one function's callers and callees.

/** @import {Call, Calls, Frame, Functions, Groups, RankedFunction, Timed} from "./messages.js" */
/** @import {Column} from "./table.js" */
/** @import {View} from "./view.js" */
import { byId, fill, quiet, swatch } from "./dom.js";
import { percent } from "./format.js";
import { frameKey } from "./keys.js";
import { Kind, nameOf } from "./messages.js";
import { frameColour } from "./palette.js";
import { narrowTo } from "./requests.js";
import { matcher } from "./search.js";
import { showTable, timeColumns } from "./table.js";
import { isDark } from "./theme.js";
import { change } from "./view.js";

/** @param {Groups | Calls} result @returns {Column<Timed>[]} */
const timedColumns = (result) =>
  timeColumns(
    result,
    (/** @type {Timed} */ it) => it.time_ns,
    (it) => it.base_time_ns,
  );

/** @param {{frame: Frame}} row */
const frameName = ({ frame }) => nameOf(frame);

/** @param {{frame: Frame}} row */
const frameLabel = ({ frame }) => [
  swatch(frameColour(frame)),
  nameOf(frame),
  quiet(` ${frame.module}`),
];

/** @param {{frame: Frame}} row */
function chooseFunction({ frame }) {
  const isCode = frame.kind !== Kind.process && frame.kind !== Kind.marker;
  return isCode ? () => change({ function: frameKey(frame) }) : undefined;
}

/** @type {Map<string, unknown[]>} */
const shown = new Map();

/**
 * Lets a table be left as it is when only the flame graph has changed, as in a zoom.
 * @param {string} id @param {unknown[]} inputs
 */
function isUpToDate(id, ...inputs) {
  const before = shown.get(id);
  const after = [isDark(), ...inputs];
  shown.set(id, after);
  return after.every((input, index) => input === before?.[index]);
}

/** @param {Groups} result @param {View} view */
export function showGroups(result, view) {
  if (isUpToDate("groups", result)) return;
  showTable(byId("groups"), {
    rows: result.groups,
    columns: timedColumns(result),
    title: { container: "Container", host: "Host" }[view.by] ?? "Process",
    name: (group) => group.name,
    action: ({ filter }) => (filter ? () => narrowTo(filter) : undefined),
    empty: "None.",
  });
}

/** @param {Functions} result @param {View} view */
export function showFunctions(result, view) {
  if (isUpToDate("functions", result, view.search, view.sort, view.function)) return;
  const text = (/** @type {number} */ nanos) => percent(nanos, result.summary.time_ns);
  /** @type {Column<RankedFunction>[]} */
  const shares = [
    { title: "Self", value: (it) => it.self_time_ns, text, hasBar: true },
    { title: "Total", value: (it) => it.total_time_ns, text, hasBar: true },
  ];
  const changes = timeColumns(
    result,
    (/** @type {RankedFunction} */ it) => it.self_time_ns,
    (it) => it.base_self_time_ns,
  );
  const matches = matcher(view.search);
  // A comparison is of self time, so a function with none is listed only if it is searched for.
  const isListed = (/** @type {RankedFunction} */ it) =>
    matches
      ? [it.frame.name, nameOf(it.frame)].some(matches)
      : !result.comparison || it.self_time_ns + it.base_self_time_ns > 0;
  showTable(byId("functions"), {
    rows: result.functions.filter(isListed),
    columns: result.comparison ? changes : shares,
    title: result.comparison && !result.summary.sample_type ? "Function, by self time" : "Function",
    name: frameName,
    label: frameLabel,
    action: chooseFunction,
    isChosen: ({ frame }) => frameKey(frame) === view.function,
    sort: view.sort,
    onSort: (sort) => change({ sort }, { replace: true }),
    empty: "No function matches the search.",
  });
}

/** @param {Calls} result @param {Frame} frame */
export function showCalls(result, frame) {
  if (isUpToDate("calls", result)) return;
  fill(byId("calls-name"), ...frameLabel({ frame }));
  /** @param {string} id @param {Call[]} rows @param {string} title */
  const show = (id, rows, title) =>
    showTable(byId(id), {
      rows,
      columns: timedColumns(result),
      title,
      name: frameName,
      label: frameLabel,
      action: chooseFunction,
      empty: "None.",
    });
  show("callers", result.callers, "Called by");
  show("callees", result.callees, "Calls");
}

byId("close-calls").onclick = () => change({ function: "" });
