// Saves the profiled window as a file.

/** @import {Groups} from "./messages.js" */
/** @import {ProfileRequest} from "./requests.js" */
/** @import {View} from "./view.js" */
import { call, fetchBytes } from "./api.js";
import { byId, fill, make, quiet } from "./dom.js";
import { SECOND, clock, date, sentence } from "./format.js";
import { Grouping } from "./messages.js";
import { profileRequest } from "./requests.js";
import { currentView } from "./view.js";
import { inPageTerms } from "./wording.js";

/** `format` is a value of the enum `ExportRequest.Format`. */
const FORMATS = [
  { label: "PerfView", extension: ".trace.zip", format: 3 },
  { label: "PerfView, with .NET events", extension: ".nettrace", format: 6 },
  { label: "pprof", extension: ".pb.gz", format: 4 },
  { label: "speedscope", extension: ".speedscope.json", format: 5 },
  { label: "Folded stacks", extension: ".folded", format: 1 },
  { label: "Flame graph", extension: ".svg", format: 2 },
  { label: "Comparison", extension: ".diff.svg", format: 2, needsBase: true },
];
/** @type {Record<string, string>} */
const MODES = { thread: "thread-time", alloc: "alloc", exception: "exception", lock: "lock" };

/** @type {ProfileRequest | undefined} */
let shownRequest;

/**
 * @param {boolean} hasBase
 * @param {ProfileRequest} [request] What the page shows, once that is known.
 */
export function offerDownloads(hasBase, request) {
  shownRequest = request;
  const offered = FORMATS.filter((it) => hasBase || !it.needsBase);
  if (byId("formats").children.length === offered.length) return;
  fill(
    byId("formats"),
    ...offered.map((it) =>
      make("button", { onclick: () => download(it) }, it.label, quiet(it.extension)),
    ),
  );
}

/** Each download has its own notice, and runs beside any others. @param {typeof FORMATS[number]} choice */
async function download({ extension, format, needsBase }) {
  byId("formats").hidePopover();
  const running = new AbortController();
  const { signal } = running;
  const toast = make("div", { className: "toast" });
  const close = () => {
    running.abort();
    toast.remove();
  };
  const say = (/** @type {string} */ text, /** @type {string} */ label) =>
    fill(toast, `${text} `, make("button", { onclick: close }, label));
  say(`Preparing the ${extension} file`, "Cancel");
  byId("toasts").append(toast);
  try {
    const view = currentView();
    const { selection, base } = shownRequest ?? profileRequest(view);
    const name = fileName(await hostOf(selection, signal), view, selection.window.from_unix_ms);
    const request = { selection, base: needsBase && base, format, name };
    const href = URL.createObjectURL(await fetchBytes("Export", request, signal));
    make("a", { href, download: name + extension }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60 * SECOND);
    close();
  } catch (error) {
    const reason = sentence(inPageTerms(/** @type {Error} */ (error).message));
    say(`No ${extension} file was saved. ${reason}`, "Close");
  }
}

/**
 * The host that the samples are from, or else how many there are.
 * @param {ProfileRequest["selection"]} selection @param {AbortSignal} signal
 */
async function hostOf(selection, signal) {
  try {
    /** @type {Groups} */
    const { groups } = await call("ListGroups", { selection, grouping: Grouping.host }, signal);
    return groups.length === 1 ? groups[0].name : `${groups.length}-hosts`;
  } catch {
    // The export meets the same failure, and reports it.
    return "";
  }
}

/** @param {string} host @param {View} view @param {number} from */
function fileName(host, view, from) {
  const subjects = [host, view.container || view.process]
    .filter(Boolean)
    .map((it) => it.replace(/[^\w.-]+/g, "_").slice(0, 60));
  const time = clock(from, SECOND).replaceAll(":", "");
  return [...subjects, MODES[view.time] ?? "cpu", date(from), time].join("-");
}
