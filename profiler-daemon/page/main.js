// Asks for what the view needs, and hands each answer to its part of the page.

/** @import {Calls, Explanation, FlameGraph, Functions, Groups, Status, Timeline} from "./messages.js" */
/** @import {ProfileRequest} from "./requests.js" */
/** @import {View} from "./view.js" */
import { Failure, Query, now } from "./api.js";
import { showControls } from "./controls.js";
import { byId, inputById } from "./dom.js";
import { offerDownloads } from "./downloads.js";
import { showFindings, showFindingsFailure, showFindingsPanel } from "./findings.js";
import { showFlame } from "./flame.js";
import { HOUR } from "./format.js";
import { showCalls, showFunctionPanel, showLines, showLinesFailure } from "./function-panel.js";
import { frameKey } from "./keys.js";
import { expectAnswer, finishUpdate } from "./live.js";
import { Grouping } from "./messages.js";
import { MAX_SERIES } from "./palette.js";
import { hideProblem, showProblem } from "./problem.js";
import { groupingOf, groupsRequest, profileRequest, sameWindows, selectionOf } from "./requests.js";
import { showSummary } from "./summary.js";
import { showFunctions, showGroups, showThreads } from "./tables.js";
import { setUpTheme } from "./theme.js";
import { PRESETS } from "./time-controls.js";
import { placeBands, showTimeline } from "./timeline.js";
import { offerToken, takeTokenFromAddress } from "./token.js";
import {
  advanceLive,
  change,
  currentView,
  drop,
  liveLength,
  namedRange,
  onChange,
  rangeOf,
  spanText,
} from "./view.js";

const MAX_NODES = 100_000;
const MAX_BUCKETS = 400;
/** With the row for all others, they fill a table. */
const MAX_THREADS = 99;

/** @typedef {<Answer>(query: Query<Answer>) => Promise<Answer>} Ask */

/** Each query is under the id of the element that shows its answer. */
const queries = {
  "timeline-card": /** @type {Query<Timeline>} */ (new Query("GetTimeline")),
  "flame-card": /** @type {Query<FlameGraph>} */ (new Query("GetFlameGraph")),
  groups: /** @type {Query<Groups>} */ (new Query("ListGroups")),
  threads: /** @type {Query<Timeline>} */ (new Query("GetTimeline")),
  functions: /** @type {Query<Functions>} */ (new Query("ListFunctions")),
  "call-tables": /** @type {Query<Calls>} */ (new Query("ListCalls")),
  lines: /** @type {Query<Functions>} */ (new Query("ListFunctions")),
  findings: /** @type {Query<Explanation>} */ (new Query("Explain")),
};
const { "timeline-card": timeline, "flame-card": flame, "call-tables": calls } = queries;
const { groups, threads, functions, lines, findings } = queries;
/** @type {Query<Status>} */
const status = new Query("GetStatus");
let updating = new AbortController();

async function update(isRefresh = false) {
  updating.abort();
  updating = new AbortController();
  const { signal } = updating;
  takeTokenFromAddress();
  const view = currentView();
  const isLive = liveLength(view) > 0;
  const began = performance.now();
  let wasOutage = false;
  /** Throws if the view has changed meanwhile. @template Answer @param {Query<Answer>} query */
  const answer = async (query) => {
    // The tables are asked for after the flame graph, and are out of date while that is.
    if (!isRefresh) markBusy((it) => !it.isAnswered || (it !== timeline && !flame.isAnswered));
    expectAnswer(isLive);
    const result = await query.answer();
    signal.throwIfAborted();
    return result;
  };
  showControls(view, isRefresh);
  showFindingsPanel(view);
  placeBands();
  try {
    // The first answer also sets our offset from the host's clock.
    const { stored_window: stored, fleet } = await answer(status);
    document.body.classList.toggle("fleet", fleet);
    if (!namedRange(view)) return showFirstRange(stored?.from_unix_ms ?? now());
    await load(view, answer);
  } catch (error) {
    if (signal.aborted) return;
    wasOutage = error instanceof Failure && error.isOutage;
    if (!timeline.isAnswered) showTimeline(undefined);
    showSummary(undefined);
    byId("findings").hidden = true;
    showProblem(error, view, retry);
    // Failed queries are forgotten, so that the next change of the view sends them again.
    forgetUnanswered([status, ...Object.values(queries)]);
  }
  markBusy(() => false);
  finishUpdate(performance.now() - began, wasOutage, isLive ? refresh : undefined);
}

/**
 * One query at a time, so that an open page costs the host at most one core.
 * @param {View} view @param {Ask} answer
 */
async function load(view, answer) {
  const asked = profileRequest(view);
  timeline.want({
    selection: selectionOf(view, rangeOf(view)),
    ...groupingOf(view),
    max_buckets: MAX_BUCKETS,
    max_groups: MAX_SERIES,
    gc_pauses: true,
    throttling: true,
  });
  flame.want({ ...asked, inverted: view.inverted !== "", max_nodes: MAX_NODES });
  // The tables must wait for the new graph's window, and what they were asking for is of no use.
  if (!flame.isAnswered) forgetUnanswered([groups, threads, functions, calls, lines, findings]);

  showTimeline(await answer(timeline));
  const graph = await answer(flame);
  const request = sameWindows(asked, graph);
  hideProblem();
  showSummary(graph);
  showFlame(graph, view);
  offerDownloads(request.base !== undefined, request);

  functions.want(request);
  if (view.explain) await loadFindings(request, answer);
  await loadGroups(view, request, graph, answer);
  const ranked = await answer(functions);
  showFunctions(ranked, view);
  await loadFunction(view, request, ranked, answer);
}

/** @param {ProfileRequest} request @param {Ask} answer */
async function loadFindings({ selection: { window, filter }, base }, answer) {
  findings.want({ selection: { window, filter }, base });
  try {
    showFindings(await answer(findings));
  } catch (error) {
    // It tells all processes apart, so only this query may be too large.
    if (!(error instanceof Failure) || error.status !== 429) throw error;
    showFindingsFailure(error);
  }
}

/** @param {View} view @param {ProfileRequest} request @param {FlameGraph} graph @param {Ask} answer */
async function loadGroups(view, request, graph, answer) {
  const { grouping, label } = groupingOf(view);
  const isByThread = grouping === Grouping.thread;
  // Threads come from a timeline, which has no base and no other type than time.
  const listsThreads = isByThread && !request.base && !request.selection.sample_type;
  byId("threads").hidden = !listsThreads;
  byId("groups").hidden = listsThreads;
  if (listsThreads) {
    threads.want(groupsRequest(request.selection, grouping, MAX_THREADS));
    showThreads(await answer(threads), graph);
  } else {
    groups.want({ ...request, grouping: isByThread ? Grouping.process : grouping, label });
    showGroups(await answer(groups), view);
  }
}

/** @param {View} view @param {ProfileRequest} request @param {Functions} ranked @param {Ask} answer */
async function loadFunction(view, request, ranked, answer) {
  const chosen = view.function
    ? ranked.functions.find((it) => frameKey(it.frame) === view.function)?.frame
    : undefined;
  showFunctionPanel(chosen, view);
  if (!chosen) {
    if (view.function) drop("function");
  } else if (view.detail === "lines") {
    lines.want({ ...request, selection: { ...request.selection, lines: true } });
    try {
      showLines(await answer(lines), chosen, view);
    } catch (error) {
      // Lines take more memory than functions, so only this query may be too large.
      if (!(error instanceof Failure) || error.status !== 429) throw error;
      showLinesFailure(error);
    }
  } else {
    calls.want({ ...request, function: chosen });
    showCalls(await answer(calls));
  }
}

/** @param {Query<unknown>[]} some */
function forgetUnanswered(some) {
  for (const query of some) if (!query.isAnswered) query.forget();
}

/** @param {(query: Query<unknown>) => boolean} isBusy */
function markBusy(isBusy) {
  for (const [id, query] of Object.entries(queries)) byId(id).ariaBusy = String(isBusy(query));
}

/** Shows the last hour, or less while the history is shorter. @param {number} oldest */
function showFirstRange(oldest) {
  const to = now();
  const length = Object.values(PRESETS).find((it) => it >= Math.min(to - oldest, HOUR)) ?? HOUR;
  change({ range: spanText({ from: to - length, to }) }, { replace: true });
}

function refresh() {
  advanceLive();
  update(true);
}

function retry() {
  for (const query of [status, ...Object.values(queries)]) query.forget();
  advanceLive();
  update();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  offerToken(inputById("link").value);
  inputById("link").value = "";
  retry();
};
byId("ask-again").onclick = retry;
setUpTheme(byId("theme"), () => update(true));
onChange(() => update());
status.want({});
retry();
