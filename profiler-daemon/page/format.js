// Numbers and times as text. Times are in the browser's zone.

/** @import {Span} from "./view.js" */
import { SampleType } from "./messages.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
const WITH_ZONE = new Intl.DateTimeFormat("en", { timeZoneName: "short" });

/**
 * Replaces the characters with which a name from a profiled process could break a line, or reverse
 * the text around it.
 * @param {string} text
 */
export const printable = (text) => text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, "\ufffd");

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number */
export const rounded = (number) => number.toFixed(number < 9.995 ? 2 : number < 99.95 ? 1 : 0);

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @param {number} nanos */
export function duration(nanos) {
  const millis = nanos / 1e6;
  if (millis === 0) return "0";
  if (millis < 999.5) return `${rounded(millis)} ms`;
  if (millis < 5 * MINUTE) return `${rounded(millis / SECOND)} s`;
  if (millis < 5 * HOUR) return `${rounded(millis / MINUTE)} min`;
  return `${rounded(millis / HOUR)} h`;
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  const unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${power ? rounded(bytes / 1024 ** power) : Math.round(bytes)} ${unit}`;
}

/**
 * How the values of a result are shown. Their fields are named for time, whatever they measure.
 * `whole` says what a share is of.
 * @param {{sample_type: number, thread_time: boolean}} summary
 */
export function unitOf({ sample_type, thread_time }) {
  const throws = (/** @type {number} */ number) => count(Math.round(number));
  const { title, text, of, noun } = {
    [SampleType.alloc]: { title: "Bytes", text: size, of: "allocated", noun: "bytes" },
    [SampleType.exception]: {
      title: "Throws",
      text: throws,
      of: "exceptions thrown",
      noun: "throws",
    },
    [SampleType.lock]: {
      title: "Waited",
      text: duration,
      of: "spent waiting for locks",
      noun: "lock waits",
    },
  }[sample_type] ?? {
    title: "Time",
    text: duration,
    of: "",
    noun: thread_time ? "thread time" : "CPU time",
  };
  const signed = (/** @type {number} */ value) =>
    (value > 0 ? "+" : value < 0 ? "−" : "") + text(Math.abs(value));
  return { title, text, signed, of, whole: `the profile's ${noun}` };
}

/** @param {number} number @param {number} [digits] */
const padded = (number, digits = 2) => String(number).padStart(digits, "0");

/** @param {number} time */
export function date(time) {
  const it = new Date(time);
  return `${it.getFullYear()}-${padded(it.getMonth() + 1)}-${padded(it.getDate())}`;
}

/**
 * @param {number} time
 * @param {number} step The smallest difference, in milliseconds, that must be visible.
 */
export function clock(time, step) {
  const it = new Date(time);
  const seconds = step < MINUTE ? `:${padded(it.getSeconds())}` : "";
  const millis = step < SECOND ? `.${padded(it.getMilliseconds(), 3)}` : "";
  return `${padded(it.getHours())}:${padded(it.getMinutes())}${seconds}${millis}`;
}

/**
 * The `step` for `clock`: milliseconds are shown only if the span needs them.
 * @param {Span} span
 */
export const precision = ({ from, to }) =>
  to - from < 10 * SECOND && (from % SECOND || to % SECOND) ? 1 : SECOND;

/** @param {Span} span */
export function period(span) {
  const { from, to } = span;
  const day = date(to) === date(from) ? "" : `${date(to)} `;
  return `${date(from)} ${clock(from, precision(span))} to ${day}${clock(to, precision(span))}`;
}

/** @param {number} time */
export function zone(time) {
  const parts = WITH_ZONE.formatToParts(time);
  return parts.find((part) => part.type === "timeZoneName")?.value ?? "";
}
