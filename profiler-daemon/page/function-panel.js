// The panel about one function: its full name, and its callers and callees or its hot lines.

/** @import {Call, Calls, Frame, Functions, RankedFunction} from "./messages.js" */
/** @import {View} from "./view.js" */
import { byId, fill, make, segments } from "./dom.js";
import { printable, sentence } from "./format.js";
import { nameOf } from "./messages.js";
import { showTable } from "./table.js";
import { frameLabel, frameRows, functionColumns, isUpToDate, timedColumns } from "./tables.js";
import { change } from "./view.js";
import { inPageTerms } from "./wording.js";

/** A longer name may not fit in the heading, and is written out below it. */
const LONGEST_HEADING = 24;
/** What `Selection.lines` adds to a function's name. */
const LINE_SUFFIX = / [^ ]*:\d+$/;

const [fullName, copy] = ["full-name", "copy-name"].map(byId);
const pressDetail = segments(
  "detail",
  [
    ["", "Calls"],
    ["lines", "Hot lines"],
  ],
  (detail) => change({ detail }),
);
let shownName = "";

/** @param {Frame | undefined} frame @param {View} view */
export function showFunctionPanel(frame, view) {
  byId("calls").hidden = !frame;
  if (!frame) return;
  const wantsLines = view.detail === "lines";
  pressDetail(wantsLines ? "lines" : "");
  byId("call-tables").hidden = wantsLines;
  byId("lines").hidden = !wantsLines;
  fill(byId("calls-name"), frameLabel({ frame }));
  // A refresh must not undo a selection of the name.
  if (nameOf(frame) === shownName) return;
  shownName = nameOf(frame);
  fill(fullName, shownName);
  fullName.hidden = shownName.length <= LONGEST_HEADING;
  fill(copy, "Copy");
}

/** @param {Calls} result */
export function showCalls(result) {
  if (isUpToDate("calls", result)) return;
  /** @param {string} id @param {Call[]} rows @param {string} title */
  const show = (id, rows, title) =>
    showTable(byId(id), {
      ...frameRows(result),
      rows,
      columns: timedColumns(result),
      title,
      empty: "None.",
    });
  show("callers", result.callers, "Called by");
  show("callees", result.callees, "Calls");
}

/** @param {Functions} result With lines. @param {Frame} chosen @param {View} view */
export function showLines(result, chosen, view) {
  if (isUpToDate("lines", result, chosen)) return;
  const name = view.frames === "lines" ? chosen.name.replace(LINE_SUFFIX, "") : chosen.name;
  const placeOf = (/** @type {RankedFunction} */ it) => it.frame.name.slice(name.length);
  const rows = result.functions.filter(
    (it) =>
      it.frame.name.startsWith(name) &&
      it.frame.module === chosen.module &&
      it.frame.kind === chosen.kind &&
      placeOf(it).replace(LINE_SUFFIX, "") === "",
  );
  showTable(byId("lines"), {
    rows: rows.some(placeOf) ? rows : [],
    columns: functionColumns(result),
    title: "Line",
    unit: frameRows(result).unit,
    name: (row) => placeOf(row).trim() || "[unknown]",
    action: () => undefined,
    // A function that only calls others has no self time, and its hot lines are those calls.
    sort: "total",
    empty: "No lines are known. They come from debug information, or from the runtime.",
  });
}

/** The rest of the view is still good. @param {Error} error */
export function showLinesFailure(error) {
  isUpToDate("lines", error);
  fill(byId("lines"), make("p", {}, sentence(inPageTerms(error.message))));
}

copy.onclick = async () => {
  try {
    await navigator.clipboard.writeText(printable(shownName));
    fill(copy, "Copied");
  } catch {
    // A page has the clipboard only on loopback or with TLS.
    fullName.hidden = false;
    getSelection()?.selectAllChildren(fullName);
    fill(copy, "Now press Ctrl+C");
  }
};
byId("close-calls").onclick = () => change({ function: "", detail: "" });
