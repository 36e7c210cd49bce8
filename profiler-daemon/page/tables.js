// The tables of groups and of functions, and what all tables of frames have in common.

/** @import {Frame, Functions, Group, Groups, RankedFunction} from "./messages.js" */
/** @import {Result, Timed, Timeline} from "./messages.js" */
/** @import {Column} from "./table.js" */
/** @import {View} from "./view.js" */
import { byId, make, quiet, swatch } from "./dom.js";
import { percent, printable, unitOf } from "./format.js";
import { frameKey } from "./keys.js";
import { isCode, nameOf } from "./messages.js";
import { shorten } from "./names.js";
import { frameColour } from "./palette.js";
import { narrowTo } from "./requests.js";
import { parseSearch } from "./search.js";
import { showTable, timeColumns } from "./table.js";
import { isDark } from "./theme.js";
import { change, groupedLabel } from "./view.js";

/** About as many letters as the column of names can hold. */
const NAME_ROOM = 40;

/** @param {Result} result @returns {Column<Timed>[]} */
export const timedColumns = (result) =>
  timeColumns(
    result,
    (/** @type {Timed} */ it) => it.time_ns,
    (it) => it.base_time_ns,
  );

/** @param {Result} result @returns {Column<RankedFunction>[]} */
export function functionColumns(result) {
  if (result.comparison) {
    return timeColumns(
      result,
      (/** @type {RankedFunction} */ it) => it.self_time_ns,
      (it) => it.base_self_time_ns,
    );
  }
  const text = (/** @type {number} */ nanos) => percent(nanos, result.summary.time_ns);
  return [
    { title: "Self", value: (it) => it.self_time_ns, text, hasBar: true },
    { title: "Total", value: (it) => it.total_time_ns, text, hasBar: true },
  ];
}

/** What the shares in a table are of. A comparison has none. @param {Result} result */
const unitOfShares = ({ summary, comparison }) =>
  comparison ? "" : `% of ${unitOf(summary).whole}`;

/**
 * Where room is short, the module gives way first, and the method last.
 * @param {{frame: Frame}} row
 */
export function frameLabel({ frame }) {
  const { scope, method } = shorten(frame, NAME_ROOM);
  return make(
    "span",
    { className: "frame", title: printable(`${nameOf(frame)} ${frame.module}`) },
    swatch(frameColour(frame)),
    scope && make("span", { className: "scope" }, scope),
    make("span", {}, method),
    quiet(` ${frame.module}`),
  );
}

/** The part of a `Table` that is the same wherever its rows are frames. @param {Result} result */
export const frameRows = (result) => ({
  unit: unitOfShares(result),
  name: (/** @type {{frame: Frame}} */ { frame }) => nameOf(frame),
  label: frameLabel,
  action: (/** @type {{frame: Frame}} */ { frame }) =>
    isCode(frame) ? () => change({ function: frameKey(frame) }) : undefined,
});

/** @type {Map<string, unknown[]>} */
const shown = new Map();

/**
 * Lets a table be left as it is when only the flame graph has changed, as in a zoom.
 * @param {string} id @param {unknown[]} inputs
 */
export function isUpToDate(id, ...inputs) {
  const before = shown.get(id);
  const after = [isDark(), ...inputs];
  shown.set(id, after);
  return after.every((input, index) => input === before?.[index]);
}

/** @param {string} id @param {string} title @param {Result} result @param {Group[]} rows */
function showGroupTable(id, title, result, rows) {
  showTable(byId(id), {
    rows,
    columns: timedColumns(result),
    title,
    unit: unitOfShares(result),
    name: (group) => group.name,
    action: ({ filter }) => (filter ? () => narrowTo(filter) : undefined),
    empty: "None.",
  });
}

/** @param {Groups} result @param {View} view */
export function showGroups(result, view) {
  if (isUpToDate("groups", result)) return;
  const title = { container: "Container", host: "Host" }[view.by] ?? "Process";
  showGroupTable("groups", groupedLabel(view) || title, result, result.groups);
}

/** Only a timeline tells threads apart. @param {Timeline} timeline @param {Result} profile */
export function showThreads(timeline, { summary }) {
  if (isUpToDate("threads", timeline)) return;
  const rest = timeline.buckets.reduce((sum, it) => sum + it.other_time_ns, 0);
  const others = { name: "[other threads]", filter: null, time_ns: rest, base_time_ns: 0 };
  const rows = rest > 0 ? [...timeline.groups, others] : timeline.groups;
  showGroupTable("threads", "Thread", { summary, comparison: null }, rows);
}

/** @param {Functions} result @param {View} view */
export function showFunctions(result, view) {
  if (isUpToDate("functions", result, view.search, view.sort, view.function)) return;
  const { matches } = parseSearch(view.search);
  // A comparison is of self time, so a function with none is listed only if it is searched for.
  const isListed = (/** @type {RankedFunction} */ it) =>
    matches ? matches(it.frame) : !result.comparison || it.self_time_ns + it.base_self_time_ns > 0;
  showTable(byId("functions"), {
    ...frameRows(result),
    rows: result.functions.filter(isListed),
    columns: functionColumns(result),
    title: result.comparison && !result.summary.sample_type ? "Function, by self time" : "Function",
    isChosen: ({ frame }) => frameKey(frame) === view.function,
    sort: view.sort,
    onSort: (sort) => change({ sort }, { replace: true }),
    empty: "No function matches the search. To find a process, use the field Process.",
  });
}
