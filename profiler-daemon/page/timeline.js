// The timeline: its legend, and selecting with the pointer or the keys.

/** @import {Timeline} from "./messages.js" */
/** @import {Span} from "./view.js" */
import { byId, make, quiet, refill, swatch } from "./dom.js";
import { count, duration, period, rounded } from "./format.js";
import { colourSeries, ink } from "./palette.js";
import { narrowTo } from "./requests.js";
import { MARGIN, drawTimeline, ratesOf, spanOf, unwatchedMillis } from "./timeline-draw.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import {
  baseOf,
  change,
  currentView,
  freeze,
  parseSpan,
  rangeOf,
  showRange,
  spanText,
} from "./view.js";

const element = byId("timeline");
/** @type {Timeline | undefined} */
let timeline;
/** @type {string[]} */
let colours = [];
/** The range on the canvas. It differs from the view's range until the new answer has come. */
let range = { from: 0, to: 1 };
/** @type {{start: number, x: number, field: "select" | "against"} | undefined} */
let drag;
/** The last event of a pointer that is over the timeline. @type {MouseEvent | undefined} */
let hover;

export const isDragging = () => drag !== undefined;
const plotWidth = () => element.clientWidth - MARGIN.left - MARGIN.right;
const shareOf = (/** @type {number} */ time) =>
  Math.min(Math.max((time - range.from) / (range.to - range.from), 0), 1);

/** @param {Timeline | undefined} answer */
export function showTimeline(answer) {
  range = rangeOf(currentView());
  if (answer !== timeline) {
    timeline = answer;
    colours = colourSeries(answer?.groups.map((group) => group.name) ?? []);
    showLegend();
  }
  redrawTimeline();
  if (hover && !drag) describeBucket(hover);
}

function redrawTimeline() {
  drawTimeline(timeline, colours, range, element.clientWidth, element.clientHeight);
  placeBands();
}

export function placeBands(view = currentView()) {
  for (const [id, span] of Object.entries({
    "selection-band": parseSpan(view.select),
    "base-band": baseOf(view),
  })) {
    const [from, to] = span ? [shareOf(span.from), shareOf(span.to)] : [0, 0];
    byId(id).hidden = from === to;
    byId(id).style.left = `${MARGIN.left + from * plotWidth()}px`;
    byId(id).style.width = `${(to - from) * plotWidth()}px`;
  }
}

function showLegend() {
  const groups = timeline?.groups.map(({ name, filter }, index) =>
    filter
      ? make(
          "button",
          { title: "Show only this", onclick: () => narrowTo(filter) },
          swatch(colours[index]),
          name,
        )
      : make("span", {}, swatch(colours[index]), name),
  );
  const buckets = timeline?.buckets ?? [];
  const lost = buckets.reduce((sum, it) => sum + it.lost_samples, 0);
  const paused = buckets.reduce((sum, it) => sum + it.gc_pause_ns, 0);
  const throttled = buckets.reduce((sum, it) => sum + it.throttled_ns, 0);
  refill(
    byId("legend"),
    ...(groups ?? []),
    buckets.some((it) => it.other_time_ns) && make("span", {}, swatch(ink().other), "others"),
    paused > 0 && make("span", {}, swatch(ink().pause), `${duration(paused)} of GC pauses`),
    throttled > 0 && make("span", {}, swatch(ink().throttled), `${duration(throttled)} throttled`),
    lost > 0 &&
      make(
        "span",
        { className: "more" },
        swatch(ink().lost),
        `${count(Math.round(lost) || 1)} samples lost`,
      ),
  );
}

/** @param {MouseEvent} event */
function timeAt(event) {
  const x = event.clientX - element.getBoundingClientRect().left - MARGIN.left;
  return range.from + Math.min(Math.max(x / plotWidth(), 0), 0.999999) * (range.to - range.from);
}

/**
 * Widens a drag to whole buckets, so that the selection holds exactly the bars that it covers.
 * @param {number} first @param {number} second
 */
function bucketsBetween(first, second) {
  const size = timeline?.bucket_ms ?? 1;
  const from = Math.floor(Math.min(first, second) / size) * size;
  const to = Math.floor(Math.max(first, second) / size) * size + size;
  return { from: Math.max(from, range.from), to: Math.min(to, range.to) };
}

/** @param {MouseEvent} event */
function describeBucket(event) {
  const time = timeAt(event);
  const bucket = timeline?.buckets.findLast((it) => it.from_unix_ms <= time);
  if (!timeline || !bucket) return hideTooltip();
  const rates = ratesOf(timeline, bucket);
  const names = [...timeline.groups.map((group) => group.name), "others"];
  const unwatched = unwatchedMillis(timeline, bucket);
  showTooltip(event.clientX, event.clientY, [
    [make("b", {}, period(spanOf(timeline, bucket)))],
    ...rates.map(
      (rate, index) =>
        rate > 0 && [
          swatch(colours[index] ?? ink().other),
          `${rounded(rate)} `,
          quiet(names[index]),
        ],
    ),
    bucket.gc_pause_ns > 0 && [
      swatch(ink().pause),
      `${duration(bucket.gc_pause_ns)} `,
      quiet("paused for garbage collection"),
    ],
    bucket.throttled_ns > 0 && [
      swatch(ink().throttled),
      `${duration(bucket.throttled_ns)} `,
      quiet("throttled by a CPU limit"),
    ],
    unwatched > 0 && [
      `No history for ${duration(unwatched * 1e6)}: the profiler was not running, or could not write.`,
    ],
    bucket.lost_samples > 0 && [
      `About ${rounded(bucket.lost_samples)} samples were lost, so more CPU was used than shows.`,
    ],
    !unwatched && !bucket.lost_samples && !rates.some(Boolean) && ["Idle"],
  ]);
}

function leave() {
  if (hover) hideTooltip();
  hover = undefined;
}

/** @param {number} time */
function isSelected(time) {
  const selected = parseSpan(currentView().select);
  return selected !== undefined && selected.from <= time && time < selected.to;
}

export function zoomToSelection() {
  const selected = parseSpan(currentView().select);
  if (selected) showRange(selected);
}

element.onpointerdown = (event) => {
  if (event.button !== 0) return;
  element.setPointerCapture(event.pointerId);
  drag = { start: timeAt(event), x: event.clientX, field: event.shiftKey ? "against" : "select" };
};
element.onpointermove = (event) => {
  hover = event;
  if (!drag) return describeBucket(event);
  const span = bucketsBetween(drag.start, timeAt(event));
  placeBands({ ...currentView(), [drag.field]: spanText(span) });
  showTooltip(event.clientX, event.clientY, [[period(span)]]);
};
element.onpointerup = (event) => {
  if (!drag) return;
  const { start, x, field } = drag;
  drag = undefined;
  // It may be the start of a double click.
  if (Math.abs(event.clientX - x) < 3 && field === "select" && isSelected(start))
    return placeBands();
  hideTooltip();
  freeze({ [field]: spanText(bucketsBetween(start, timeAt(event))) });
};
element.onpointercancel = () => {
  drag = undefined;
  placeBands();
};
element.onpointerleave = leave;
document.addEventListener("scroll", leave);
element.ondblclick = zoomToSelection;

element.onkeydown = (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter") zoomToSelection();
  if (event.key === "Escape") change({ select: "" });
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  const step = Math.ceil((range.to - range.from) / 50);
  const selected = parseSpan(currentView().select);
  /** @type {Span} */
  let next =
    direction < 0
      ? { from: range.to - step, to: range.to }
      : { from: range.from, to: range.from + step };
  if (selected) {
    const shift = Math.min(
      Math.max(direction * step, range.from - selected.from),
      range.to - selected.to,
    );
    next = {
      from: selected.from + (event.shiftKey ? 0 : shift),
      to: selected.to + (event.shiftKey && direction < 0 ? -step : shift),
    };
  }
  // A run of key presses makes one entry in the browser's history.
  if (!selected) freeze({ select: spanText(next) });
  else if (next.from < next.to) change({ select: spanText(next) }, { replace: true });
};

new ResizeObserver(redrawTimeline).observe(element);
