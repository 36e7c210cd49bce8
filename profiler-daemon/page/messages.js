// The messages of `profiler.proto`, as far as the page reads them. Enums are numbers.

export const Kind = { native: 1, kernel: 2, managed: 3, marker: 4, process: 5 };
export const Effect = { lost: 1, truncated: 2, unnamed: 3 };
export const SampleType = { alloc: 1, exception: 2, lock: 3 };
export const Grouping = { process: 1, container: 2, thread: 3, host: 4, label: 5 };

/**
 * @typedef {{from_unix_ms: number, to_unix_ms: number}} Window
 * @typedef {{pids: number[], tids: number[], names: string[], containers: string[],
 *   pods: string[], labels: {key: string, value: string}[]}} Filter
 * @typedef {{name: string, count: number, effect: number, explanation: string}} Counter
 * @typedef {{running_ns: number, sleeping_ns: number, uninterruptible_ns: number,
 *   runnable_ns: number}} States
 * @typedef {{module: string, build_id: string, flaw: string, time_ns: number}} UnnamedCode
 * @typedef {{window: Window, samples: number, time_ns: number, counters: Counter[],
 *   warnings: string[], thread_time: boolean, states: States | null, unnamed_time_ns: number,
 *   unnamed: UnnamedCode[], sample_type: number, estimated: boolean}} Summary
 * @typedef {{base: Summary, watched_ms: number, base_watched_ms: number}} Comparison
 * @typedef {{summary: Summary, comparison: Comparison | null}} Result
 * @typedef {{name: string, module: string, kind: number, flaw: string, inlined?: boolean,
 *   readable_name?: string}} Frame
 * @typedef {{self_time_ns: number, total_time_ns: number, base_self_time_ns: number,
 *   base_total_time_ns: number}} Times
 * @typedef {Times & {depth: number, frame: number, total_samples: number}} FlameNode
 * @typedef {Result & {frames: Frame[], nodes: FlameNode[], widest_omitted_ns: number}} FlameGraph
 * @typedef {Times & {frame: Frame}} RankedFunction
 * @typedef {Result & {functions: RankedFunction[]}} Functions
 * @typedef {{time_ns: number, base_time_ns: number}} Timed
 * @typedef {Timed & {frame: Frame}} Call
 * @typedef {Result & {callers: Call[], callees: Call[]}} Calls
 * @typedef {Timed & {name: string, filter: Filter | null}} Group
 * @typedef {Result & {groups: Group[]}} Groups
 * @typedef {{from_unix_ms: number, watched_ms: number, lost_samples: number, time_ns: number[],
 *   other_time_ns: number, gc_pause_ns: number, throttled_ns: number}} Bucket
 * @typedef {{summary: Summary, bucket_ms: number, groups: Group[], buckets: Bucket[]}} Timeline
 * @typedef {{window: Window, filter: Filter, thread_time: boolean, sample_type: number,
 *   focus: string[]}} Selection
 * @typedef {{summary: string, selection: Selection, base: Window | null}} Finding
 * @typedef {Result & {findings: Finding[], overview: string, unexamined: string[]}} Explanation
 * @typedef {{stored_window: Window | null, fleet: boolean}} Status
 */

/** The name that people read. @param {Frame} frame */
export const nameOf = (frame) => frame.readable_name || frame.name;

/** Whether a frame is a function, and so has callers. @param {Frame} frame */
export const isCode = ({ kind }) => kind !== Kind.process && kind !== Kind.marker;
