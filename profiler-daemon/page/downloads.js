// Saves the profiled window as a file.

import { fetchBytes } from "./api.js";
import { byId, fill, make, quiet } from "./dom.js";
import { clock, date, sentence } from "./format.js";
import { profileRequest } from "./requests.js";
import { currentView, windowOf } from "./view.js";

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

let running = new AbortController();

/** @param {boolean} hasBase */
export function offerDownloads(hasBase) {
  const offered = FORMATS.filter((it) => hasBase || !it.needsBase);
  if (byId("formats").children.length === offered.length) return;
  fill(
    byId("formats"),
    ...offered.map((it) =>
      make("button", { onclick: () => download(it) }, it.label, quiet(it.extension)),
    ),
  );
}

/** @param {typeof FORMATS[number]} choice */
async function download({ extension, format, needsBase }) {
  byId("formats").hidePopover();
  running.abort();
  const own = new AbortController();
  running = own;
  const view = currentView();
  const { from } = windowOf(view);
  const subject = (view.container || view.process || "profile")
    .replace(/[^\w.-]+/g, "_")
    .slice(0, 60);
  const name = `${subject}-${date(from)}-${clock(from, 1000).replaceAll(":", "")}`;
  toast(`Preparing ${name}${extension} `, "Cancel");
  try {
    const { selection, base } = profileRequest(view);
    const file = await fetchBytes(
      "Export",
      { selection, base: needsBase && base, format, name },
      own.signal,
    );
    const href = URL.createObjectURL(file);
    make("a", { href, download: name + extension }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    byId("toast").hidden = true;
  } catch (error) {
    if (!own.signal.aborted)
      toast(`No file was saved. ${sentence(/** @type {Error} */ (error).message)} `, "Close");
  }
}

/** @param {string} text @param {string} label */
function toast(text, label) {
  const onclick = () => {
    running.abort();
    byId("toast").hidden = true;
  };
  fill(byId("toast"), text, make("button", { onclick }, label));
  byId("toast").hidden = false;
}
