// The message that is shown when there is no profile: the reason, and buttons for what to try next.

/** @import {View} from "./view.js" */
import { Failure, call } from "./api.js";
import { byId, fill, make, refill } from "./dom.js";
import { sentence } from "./format.js";
import { spanOfWindow } from "./summary.js";
import { whySignedOut } from "./token.js";
import { NO_FILTERS, change, spanText } from "./view.js";
import { inPageTerms } from "./wording.js";

/** @type {Record<number, string>} */
const TITLES = {
  0: "No connection",
  400: "That cannot be asked",
  404: "Nothing to show",
  429: "Too much at once",
};

export function hideProblem() {
  document.body.classList.toggle("signed-out", false);
  byId("problem").hidden = true;
  byId("profile").hidden = false;
}

/** @param {unknown} error @param {View} view @param {() => void} retry */
export function showProblem(error, view, retry) {
  const status = error instanceof Failure ? error.status : 500;
  byId("profile").hidden = true;
  byId("problem").hidden = false;
  document.body.classList.toggle("signed-out", status === 401);
  if (status === 401) {
    fill(byId("sign-in-error"), whySignedOut());
    byId("link").focus();
    return;
  }

  const isAboutView = status === 400 || status === 404;
  const hasFilter = Object.keys(NO_FILTERS).some(
    (field) => view[/** @type {keyof View} */ (field)],
  );
  /** @param {string} label @param {() => void} onclick */
  const button = (label, onclick) => make("button", { onclick }, label);
  const text = error instanceof Error ? error.message : String(error);
  const mayHaveWaited = status === 404 && !view.time && /\b(was|were) idle\b/.test(text);
  refill(
    byId("problem"),
    make("h2", {}, TITLES[status] ?? "That did not work"),
    ...sentence(inPageTerms(text))
      .split("\n")
      .map((line) => make("p", {}, ...withCode(line))),
    mayHaveWaited &&
      make("p", {}, "A thread that waits uses no CPU. Thread time shows where it waits."),
    make(
      "div",
      { className: "fields" },
      mayHaveWaited && button("Show thread time", () => change({ time: "thread" })),
      isAboutView && view.against && button("Stop comparing", () => change({ against: "" })),
      isAboutView && view.time && button("Show CPU time", () => change({ time: "" })),
      isAboutView && hasFilter && button("Clear filters", () => change(NO_FILTERS)),
      status === 404 && button("Show all history", () => showAllHistory().catch(retry)),
      button("Try again", retry),
    ),
  );
}

/** Shows the commands and options in the daemon's message in a code font. @param {string} text */
function withCode(text) {
  const parts = text.split(/(`[^`]{1,40}`|--[a-z-]+)/);
  return parts.map((part, index) =>
    index % 2 ? make("code", {}, part.replaceAll("`", "")) : part,
  );
}

async function showAllHistory() {
  const { stored_window: stored } = await call("GetStatus", {});
  if (stored) change({ range: spanText(spanOfWindow(stored)), live: "", select: "" });
}
