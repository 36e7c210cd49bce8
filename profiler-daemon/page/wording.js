// The daemon writes its messages for the command line. This puts them in the page's terms.

import { SECOND, clock, date, period, zone } from "./format.js";

/** The options of a filter, and what the page calls each. @type {Record<string, string>} */
const FILTERS = {
  container: "container",
  host: "host",
  name: "process",
  pid: "PID",
  pod: "pod",
  tid: "thread",
  where: "label",
};
const OPTION = `--(${Object.keys(FILTERS).join("|")})`;
const BETWEEN_OPTIONS = new RegExp(`(?<=${OPTION} \\S+) (?=${OPTION} )`, "g");
/** An option in backticks is part of a command, and stays. */
const OPTION_OR_COMMAND = new RegExp(`${OPTION}(?= )|\`[^\`]*\``, "g");

/** Advice about a query. Options of `profiler run` stay, since the page cannot set them. */
const PHRASES = [
  ["the process that matches", "whatever matches"],
  ["`profiler ps` lists those", "the fields of the filter suggest those"],
  ["or leave it out here", "or choose CPU time"],
  ["without --thread-time", "with CPU time only"],
  ["use --lines", "choose Lines"],
  ["`profiler top --type alloc`", "Allocations"],
  ["totals of --type", "totals of Allocations, Exceptions, Locks"],
];

const [DATE, TIME] = [/\d{4}-\d\d-\d\d/, /\d\d:\d\d:\d\d/].map((it) => it.source);
/** A time or a window. Letters such as CST can mean several zones, so only UTC is converted. */
const UTC_TIMES = new RegExp(`(${DATE}) (${TIME})(?: to (?:(${DATE}) )?(${TIME}))? UTC`, "g");

/** @param {string} message */
export function inPageTerms(message) {
  const reworded = PHRASES.reduce((text, [from, to]) => text.replaceAll(from, to), message);
  return reworded
    .replace(BETWEEN_OPTIONS, " and ")
    .replace(OPTION_OR_COMMAND, (command, option) => FILTERS[option] ?? command)
    .replace(UTC_TIMES, (_, day, time, endDay = day, endTime) => {
      const from = Date.parse(`${day}T${time}Z`);
      if (!endTime) return `${date(from)} ${clock(from, SECOND)} ${zone(from)}`;
      const to = Date.parse(`${endDay}T${endTime}Z`);
      return `${period({ from, to })} ${zone(to)}`;
    });
}
