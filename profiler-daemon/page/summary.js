// What the window holds, and what is missing from it.

/** @import {Result, Summary, Window} from "./messages.js" */
import { byId, fill, make, quiet } from "./dom.js";
import { count, duration, percent, period, rounded, sentence, unitOf, zone } from "./format.js";
import { Effect } from "./messages.js";
import { inPageTerms } from "./wording.js";

/** @param {Window} window */
export const spanOfWindow = (window) => ({ from: window.from_unix_ms, to: window.to_unix_ms });

/** @param {Result | undefined} result */
export function showSummary(result) {
  // The notes say more, but a total that is short must not pass for the whole.
  const isArriving = result?.summary.warnings.some((it) => /still (be )?arriving/.test(it));
  fill(
    byId("headline"),
    ...(result ? headline(result) : []),
    isArriving && make("span", { className: "more" }, " · the end is still arriving"),
  );
  const base = result?.comparison?.base;
  const notes = [
    ...(result ? notesOf(result.summary) : []),
    ...(base ? notesOf(base).map((note) => `in the base, ${note}`) : []),
  ];
  fill(byId("notes"), ...notes.map((note) => make("li", {}, sentence(inPageTerms(note)))));

  const { counters = [], samples = 0, time_ns = 0, unnamed_time_ns = 0 } = result?.summary ?? {};
  const total = (/** @type {number} */ effect, among = counters) =>
    among.reduce((sum, it) => sum + (it.effect === effect ? it.count : 0), 0);
  const lost = total(Effect.lost, [...counters, ...(base?.counters ?? [])]);
  const cut = total(Effect.truncated);
  const parts = [
    lost && `${count(lost)} samples lost`,
    cut && `${percent(cut, samples)} cut`,
    unnamed_time_ns && `${percent(unnamed_time_ns, time_ns)} unnamed`,
    `${notes.length} ${notes.length === 1 ? "note" : "notes"}`,
  ];
  const button = byId("show-notes");
  fill(button, parts.filter(Boolean).join(" · "));
  button.hidden = notes.length === 0;
  button.classList.toggle("warning", lost > 0);
}

/** @param {Result} result */
function headline({ summary, comparison }) {
  const span = spanOfWindow(summary.window);
  const when = make("b", {}, `${period(span)} ${zone(span.to)}`);
  if (!comparison) return [when, quiet(` · ${amount(summary)}`)];
  const { base, watched_ms, base_watched_ms } = comparison;
  const [rate, baseRate] = [
    summary.time_ns / 1e6 / watched_ms,
    base.time_ns / 1e6 / base_watched_ms,
  ];
  const scaledBase = unitOf(summary).text((base.time_ns * watched_ms) / base_watched_ms);
  return [
    when,
    summary.sample_type
      ? ` · ${amount(summary)}, against ${scaledBase} `
      : ` · ${rounded(rate)} ${summary.thread_time ? "threads" : "CPUs"}, against ${rounded(baseRate)} `,
    quiet(`in ${period(spanOfWindow(base.window))}, scaled to the same length`),
  ];
}

/** @param {Summary} summary */
function amount(summary) {
  const { time_ns, samples, states, sample_type, estimated } = summary;
  const { text, of } = unitOf(summary);
  if (sample_type) return `${estimated ? "an estimated " : ""}${text(time_ns)} ${of}`;
  if (!states) return `${duration(time_ns)} of CPU time in ${count(samples)} samples`;
  const parts = {
    running: states.running_ns,
    "waiting for CPU": states.runnable_ns,
    uninterruptible: states.uninterruptible_ns,
    sleeping: states.sleeping_ns,
  };
  const shares = Object.entries(parts)
    .filter(([, nanos]) => nanos)
    .map(([state, nanos]) => `${percent(nanos, time_ns)} ${state}`);
  return `${duration(time_ns)} of thread time: ${shares.join(", ")}`;
}

/** @param {Summary} summary */
function notesOf(summary) {
  const { counters, samples, warnings } = summary;
  const counted = counters.flatMap(({ name, count: number, effect, explanation }) => {
    const stacks = `${count(number)} stacks (${percent(number, samples)})`;
    if (effect === Effect.lost) return `${count(number)} samples were lost: ${explanation}`;
    if (effect === Effect.truncated) return `${stacks} are cut: ${explanation}`;
    if (effect === Effect.unnamed) {
      return `${stacks} have a frame with no name, ${ownUnnamed(summary, name)}: ${explanation}`;
    }
    return name === "sideband_resyncs" ? [] : `${count(number)} ${explanation}`;
  });
  return [...counted, ...warnings];
}

/**
 * How much it matters that frames lack a name for the reason `flaw`, and in which binaries.
 * @param {Summary} summary @param {string} flaw
 */
function ownUnnamed({ unnamed, time_ns }, flaw) {
  const codes = unnamed.filter((code) => code.flaw === flaw);
  const binaries = codes
    .filter((code) => code.module)
    .slice(0, 3)
    .map((code) => {
      const id = code.build_id && `, build id ${code.build_id}`;
      return `${percent(code.time_ns, time_ns)} in ${code.module}${id}`;
    });
  const total = codes.reduce((sum, code) => sum + code.time_ns, 0);
  const text = `and ${percent(total, time_ns)} of the time is in such a function itself`;
  return binaries.length > 0 ? `${text} (${binaries.join("; ")})` : text;
}
