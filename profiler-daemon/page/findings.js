// The panel that says what was wrong in the window, with a link to the evidence for each finding.

/** @import {Explanation, Finding} from "./messages.js" */
/** @import {View} from "./view.js" */
import { byId, make, quiet, refill } from "./dom.js";
import { period, sentence } from "./format.js";
import { SampleType } from "./messages.js";
import { viewOfFilter } from "./requests.js";
import { spanOfWindow } from "./summary.js";
import { change, currentView, freeze, spanText } from "./view.js";
import { inPageTerms } from "./wording.js";

/** @param {View} view */
export function showFindingsPanel(view) {
  byId("findings").hidden = !view.explain;
  byId("explain").ariaPressed = String(view.explain !== "");
}

/** @param {Explanation} explanation */
export function showFindings({ findings, overview, unexamined, comparison }) {
  const base = comparison && period(spanOfWindow(comparison.base.window));
  const notes = [
    ...(comparison?.base.warnings ?? []).map((note) => `In the base, ${inPageTerms(note)}`),
    ...unexamined.map((note) => `Not looked at: ${inPageTerms(note)}`),
  ];
  refill(
    byId("findings"),
    findings.length > 0
      ? make("ol", {}, ...findings.map(item))
      : make("p", {}, make("b", {}, "Nothing looks wrong. "), overview),
    base && make("p", {}, quiet(`Compared with ${base}.`)),
    ...notes.map((note) => make("p", {}, quiet(sentence(note)))),
  );
}

/** @param {Error} error */
export function showFindingsFailure(error) {
  refill(byId("findings"), make("p", {}, sentence(inPageTerms(error.message))));
}

/** @param {Finding} finding */
function item(finding) {
  const onclick = () => freeze(evidenceOf(finding));
  return make("li", {}, `${finding.summary} `, make("button", { onclick }, "Show"));
}

/** @param {Finding} finding @returns {Partial<View>} */
function evidenceOf({ selection, base }) {
  const type = Object.entries(SampleType).find(([, it]) => it === selection.sample_type)?.[0];
  return {
    ...viewOfFilter(selection.filter),
    select: spanText(spanOfWindow(selection.window)),
    against: base ? spanText(spanOfWindow(base)) : "",
    time: type ?? (selection.thread_time ? "thread" : ""),
    search: selection.focus[0] ?? "",
    focus: "",
    ignore: "",
    zoom: "",
    function: "",
  };
}

byId("explain").onclick = () => change({ explain: currentView().explain ? "" : "1" });
