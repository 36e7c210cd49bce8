// The fields From and To. The daemon reads them, so that they take what the command line takes.

/** @import {Span} from "./view.js" */
import { call, now } from "./api.js";
import { byId, fill, inputById } from "./dom.js";
import { clock, date, precision, sentence } from "./format.js";
import { change, currentView, rangeOf, spanText } from "./view.js";
import { inPageTerms } from "./wording.js";

const form = byId("range");
const [from, to] = ["from", "to"].map(inputById);
let reading = new AbortController();

const isEdited = () => form.classList.contains("edited");

/** @param {Span} range @param {boolean} keepsTyping */
export function showRangeForm(range, keepsTyping) {
  if (keepsTyping && (isEdited() || form.contains(document.activeElement))) return;
  from.value = `${date(range.from)} ${clock(range.from, precision(range))}`;
  to.value = `${date(range.to)} ${clock(range.to, precision(range))}`;
  form.classList.remove("edited");
  showError("");
}

/** @param {string} text */
function showError(text) {
  fill(byId("range-error"), text);
  byId("range-error").hidden = !text;
  for (const input of [from, to]) input.ariaInvalid = String(text !== "");
}

/** @param {AbortSignal} signal @returns {Promise<Span>} */
async function readRange(signal) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const read = await call("ReadTimes", { from: from.value, to: to.value, zone }, signal);
  // Our idea of the host's clock may be a little behind it.
  const latest = Math.max(now(), read.fromUnixMs + 1);
  return { from: read.fromUnixMs, to: Math.min(read.toUnixMs, latest) };
}

async function apply() {
  reading.abort();
  reading = new AbortController();
  const { signal } = reading;
  const before = currentView();
  form.ariaBusy = "true";
  try {
    const range = await readRange(signal);
    // The click that left the form may have chosen another time meanwhile.
    const after = currentView();
    if (after.range === before.range && after.live === before.live) {
      showRangeForm(range, false);
      change({ range: spanText(range), live: "", select: "" });
    }
  } catch (error) {
    if (signal.aborted) return;
    const reason = sentence(inPageTerms(/** @type {Error} */ (error).message));
    showError(
      `${reason} The page still shows the range from before, and Escape brings that back here.`,
    );
  }
  form.ariaBusy = "false";
}

form.oninput = () => {
  reading.abort();
  form.ariaBusy = "false";
  form.classList.add("edited");
  showError("");
};
form.onsubmit = (event) => {
  event.preventDefault();
  apply();
};
form.onkeydown = (event) => {
  if (event.key === "Escape") showRangeForm(rangeOf(currentView()), false);
};
form.addEventListener("focusout", ({ relatedTarget }) => {
  // A field stays the active element while the user is in another window, perhaps to copy a time.
  const next = relatedTarget instanceof Node ? relatedTarget : document.activeElement;
  if (isEdited() && !form.contains(next)) apply();
});
