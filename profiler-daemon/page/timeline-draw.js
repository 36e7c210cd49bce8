// Draws the timeline.

/** @import {Bucket, Timeline} from "./messages.js" */
/** @import {Span} from "./view.js" */
import { blankCanvas } from "./dom.js";
import { DAY, HOUR, MINUTE, SECOND, clock, date } from "./format.js";
import { ink } from "./palette.js";

export const MARGIN = { left: 46, right: 12, top: 8, bottom: 22 };
const TICKS = [
  ...[10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((it) => it * unit)),
  ...[1, 2, 3, 6, 12].map((it) => it * HOUR),
  ...[1, 2, 7, 30, 365].map((it) => it * DAY),
];

/**
 * The part of a bucket that lies in the window.
 * @param {Timeline} timeline
 * @param {Bucket} bucket
 */
export function spanOf({ summary: { window }, bucket_ms }, { from_unix_ms: from }) {
  return {
    from: Math.max(from, window.from_unix_ms),
    to: Math.min(from + bucket_ms, window.to_unix_ms),
  };
}

/** @param {Timeline} timeline @param {Bucket} bucket */
export function unwatchedMillis(timeline, bucket) {
  const { from, to } = spanOf(timeline, bucket);
  return to - from - bucket.watched_ms;
}

/**
 * The CPUs that each group kept busy, then all others.
 * @param {Timeline} timeline
 * @param {Bucket} bucket
 */
export function ratesOf(timeline, bucket) {
  // If only a sliver of the bucket was watched, one sample in it would look like many busy CPUs.
  const millis = Math.max(bucket.watched_ms, Math.min(timeline.bucket_ms, 100));
  return [...bucket.time_ns, bucket.other_time_ns].map((nanos) => nanos / 1e6 / millis);
}

/**
 * @param {Timeline | undefined} timeline @param {string[]} colours @param {Span} range
 * @param {number} width @param {number} height
 */
export function drawTimeline(timeline, colours, range, width, height) {
  const context = blankCanvas("timeline-canvas", width, height);
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const plotWidth = width - MARGIN.left - MARGIN.right;
  const xOf = (/** @type {number} */ time) =>
    Math.round(MARGIN.left + ((time - range.from) / (range.to - range.from)) * plotWidth);
  context.font = "11px system-ui, sans-serif";
  drawTimeAxis(context, range, xOf, bottom, plotWidth);
  if (!timeline) return;

  const rates = timeline.buckets.map((bucket) => ratesOf(timeline, bucket));
  const peak = Math.max(0, ...rates.map((it) => it.reduce((sum, rate) => sum + rate))) || 1;
  const magnitude = 10 ** Math.floor(Math.log10(peak / 4));
  const step = magnitude * ([1, 2, 5].find((it) => 4 * it * magnitude >= peak) ?? 10);
  const yOf = (/** @type {number} */ rate) =>
    Math.round(bottom - (rate / peak / 1.05) * (bottom - top));
  context.textAlign = "right";
  for (let line = 0; line * step <= peak * 1.05; line++) {
    context.fillStyle = ink().grid;
    context.fillRect(MARGIN.left, yOf(line * step), plotWidth, 1);
    context.fillStyle = ink().quiet;
    context.fillText(
      String(Number((line * step).toPrecision(3))),
      MARGIN.left - 6,
      yOf(line * step),
    );
  }

  /** @param {(bucket: Bucket) => boolean} test @param {string} colour @param {string} label */
  const mark = (test, colour, label) => {
    for (const { from, to } of runs(timeline, test)) {
      hatch(context, xOf(from), top, Math.max(xOf(to) - xOf(from), 2), bottom - top, colour);
      context.fillStyle = colour;
      context.fillRect(xOf(from), top - 3, Math.max(xOf(to) - xOf(from), 2), 3);
      context.fillStyle = ink().text;
      context.textAlign = "center";
      if (xOf(to) - xOf(from) > 90) context.fillText(label, (xOf(from) + xOf(to)) / 2, top + 14);
    }
  };
  mark((bucket) => unwatchedMillis(timeline, bucket) > 0, ink().gap, "no history");
  mark((bucket) => bucket.lost_samples > 0, ink().lost, "samples lost");

  timeline.buckets.forEach((bucket, index) => {
    const { from, to } = spanOf(timeline, bucket);
    let below = 0;
    rates[index].forEach((rate, series) => {
      context.fillStyle = colours[series] ?? ink().other;
      context.fillRect(
        xOf(from),
        yOf(below + rate),
        Math.max(xOf(to) - xOf(from), 1),
        yOf(below) - yOf(below + rate),
      );
      below += rate;
    });
    // Pauses and throttling hang from the top, and reach half way down where they took all the time.
    const stalls = { [ink().pause]: bucket.gc_pause_ns, [ink().throttled]: bucket.throttled_ns };
    let edge = top;
    for (const [colour, nanos] of Object.entries(stalls)) {
      const length = Math.ceil((Math.min(nanos / 1e6 / (to - from), 1) * (bottom - top)) / 2);
      context.fillStyle = colour;
      context.fillRect(xOf(from), edge, Math.max(xOf(to) - xOf(from), 1), length);
      edge += length;
    }
  });
}

/** @param {Timeline} timeline @param {(bucket: Bucket) => boolean} test */
function runs(timeline, test) {
  /** @type {Span[]} */
  const spans = [];
  for (const span of timeline.buckets.filter(test).map((bucket) => spanOf(timeline, bucket))) {
    const last = spans.at(-1);
    if (last?.to === span.from) last.to = span.to;
    else spans.push(span);
  }
  return spans;
}

/**
 * @param {CanvasRenderingContext2D} context @param {number} x @param {number} y
 * @param {number} width @param {number} height @param {string} colour
 */
function hatch(context, x, y, width, height, colour) {
  context.save();
  context.beginPath();
  context.rect(x, y, width, height);
  context.clip();
  context.beginPath();
  for (let start = x - (x % 8) - height; start < x + width; start += 8) {
    context.moveTo(start, y + height);
    context.lineTo(start + height, y);
  }
  context.globalAlpha = 0.55;
  context.strokeStyle = colour;
  context.stroke();
  context.restore();
}

/**
 * @param {CanvasRenderingContext2D} context @param {Span} range @param {(time: number) => number} xOf
 * @param {number} y @param {number} width
 */
function drawTimeAxis(context, { from, to }, xOf, y, width) {
  const step = TICKS.find((it) => (it / (to - from)) * width >= 90) ?? to - from;
  const offsetAt = (/** @type {number} */ time) => new Date(time).getTimezoneOffset() * MINUTE;
  context.textAlign = "center";
  context.fillStyle = ink().quiet;
  // Ticks fall on round times of the wall clock.
  for (
    let wall = Math.ceil((from - offsetAt(from)) / step) * step;
    wall + offsetAt(to) <= to;
    wall += step
  ) {
    const time = wall + offsetAt(step < HOUR ? from : wall + offsetAt(wall));
    const label = step >= DAY || clock(time, 1) === "00:00:00.000" ? date(time) : clock(time, step);
    if (xOf(time) + context.measureText(label).width / 2 > MARGIN.left + width + MARGIN.right)
      break;
    context.fillRect(xOf(time), y, 1, 4);
    context.fillText(label, xOf(time), y + 13);
  }
}
