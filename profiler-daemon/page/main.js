// Asks for what the view needs, and hands each answer to its part of the page.

/** @import {Calls, FlameGraph, Functions, Groups, Status, Timeline} from "./messages.js" */
/** @import {View} from "./view.js" */
import { Query, now } from "./api.js";
import { showControls } from "./controls.js";
import { byId, inputById } from "./dom.js";
import { showFlame } from "./flame.js";
import { HOUR } from "./format.js";
import { frameKey } from "./keys.js";
import { Grouping } from "./messages.js";
import { MAX_SERIES } from "./palette.js";
import { hideProblem, showProblem } from "./problem.js";
import { groupingOf, profileRequest, selectionOf } from "./requests.js";
import { showSummary } from "./summary.js";
import { showCalls, showFunctions, showGroups } from "./tables.js";
import { setUpTheme } from "./theme.js";
import { PRESETS } from "./time-controls.js";
import { isDragging, placeBands, showTimeline } from "./timeline.js";
import { keepToken, takeTokenFromAddress } from "./token.js";
import {
  advanceLive,
  change,
  currentView,
  liveLength,
  namedRange,
  onChange,
  rangeOf,
  spanText,
} from "./view.js";

const MAX_NODES = 100_000;
const MAX_BUCKETS = 400;
const LIVE_PAUSE = 2000;
/** A live view waits this many times as long as its last refresh took, to spare the host. */
const LIVE_PAUSE_FACTOR = 10;

/** Each query is under the id of the element that shows its answer. */
const queries = {
  "timeline-card": /** @type {Query<Timeline>} */ (new Query("GetTimeline")),
  "flame-card": /** @type {Query<FlameGraph>} */ (new Query("GetFlameGraph")),
  groups: /** @type {Query<Groups>} */ (new Query("ListGroups")),
  functions: /** @type {Query<Functions>} */ (new Query("ListFunctions")),
  calls: /** @type {Query<Calls>} */ (new Query("ListCalls")),
};
const { "timeline-card": timeline, "flame-card": flame, groups, functions, calls } = queries;
/** @type {Query<Status>} */
const status = new Query("GetStatus");
let updating = new AbortController();
let liveTimer = 0;

async function update(isRefresh = false) {
  updating.abort();
  clearTimeout(liveTimer);
  updating = new AbortController();
  const { signal } = updating;
  takeTokenFromAddress();
  const view = currentView();
  const began = performance.now();
  /** Throws if the view has changed meanwhile. @template Answer @param {Query<Answer>} query */
  const answer = async (query) => {
    if (!isRefresh) markBusy((it) => !it.isAnswered);
    const result = await query.answer();
    signal.throwIfAborted();
    return result;
  };
  showControls(view, isRefresh);
  placeBands();
  try {
    // The first answer also sets our offset from the host's clock.
    const { stored_window: stored, fleet } = await answer(status);
    document.body.classList.toggle("fleet", fleet);
    if (!namedRange(view)) return showFirstRange(stored?.from_unix_ms ?? now());
    await load(view, answer);
  } catch (error) {
    if (signal.aborted) return;
    if (!timeline.isAnswered) showTimeline(undefined);
    showSummary(undefined);
    showProblem(error, view, retry);
    // Failed queries are forgotten, so that the next change of the view sends them again.
    for (const query of [status, ...Object.values(queries)]) if (!query.isAnswered) query.forget();
  }
  markBusy(() => false);
  const pause = Math.max(LIVE_PAUSE, LIVE_PAUSE_FACTOR * (performance.now() - began));
  if (liveLength(view)) liveTimer = setTimeout(refresh, pause);
}

/**
 * One query at a time, so that an open page costs the host at most one core.
 * @param {View} view @param {<Answer>(query: Query<Answer>) => Promise<Answer>} answer
 */
async function load(view, answer) {
  const request = profileRequest(view);
  const grouping = groupingOf(view);
  timeline.want({
    selection: selectionOf(view, rangeOf(view)),
    grouping,
    max_buckets: MAX_BUCKETS,
    max_groups: MAX_SERIES,
    gc_pauses: true,
  });
  flame.want({ ...request, inverted: view.inverted !== "", max_nodes: MAX_NODES });
  groups.want({ ...request, grouping: grouping === Grouping.thread ? Grouping.process : grouping });
  functions.want(request);

  showTimeline(await answer(timeline));
  const graph = await answer(flame);
  hideProblem();
  showSummary(graph);
  showFlame(graph, view);
  showGroups(await answer(groups), view);
  const ranked = await answer(functions);
  showFunctions(ranked, view);
  const chosen =
    view.function && ranked.functions.find((it) => frameKey(it.frame) === view.function);
  if (chosen) {
    calls.want({ ...request, function: chosen.frame });
    showCalls(await answer(calls), chosen.frame);
  }
  byId("calls").hidden = !chosen;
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
  if (document.hidden || isDragging()) {
    liveTimer = setTimeout(refresh, LIVE_PAUSE);
    return;
  }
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
  keepToken(inputById("link").value);
  inputById("link").value = "";
  retry();
};
setUpTheme(byId("theme"), () => update(true));
onChange(() => update());
status.want({});
retry();
