// Turns a view into requests to the daemon, and the filter of a clicked group back into a view.

/** @import {Filter, Result} from "./messages.js" */
/** @import {Span, View} from "./view.js" */
import { Failure } from "./api.js";
import { Grouping, SampleType } from "./messages.js";
import { baseOf, change, currentView, groupedLabel, windowOf } from "./view.js";

/** The API reads zero as "not set". @param {Span} span */
const toWindow = ({ from, to }) => ({
  from_unix_ms: Math.max(from, 1),
  to_unix_ms: Math.max(to, 2),
});

/** @param {string} text @returns {number[] | undefined} */
function parseIds(text) {
  const ids = text.split(/[\s,]+/).filter(Boolean);
  return ids.every((it) => /^\d{1,9}$/.test(it)) ? ids.map(Number) : undefined;
}

/** @param {string} text */
function parseLabels(text) {
  const pairs = text.split(/,(?=[^,=]*=)|\s+(?=[^\s,=]+\s*=)/).filter((it) => it.trim());
  return pairs.map((pair) => {
    const [, key, value] = /^\s*([^=]+?)\s*=\s*(.+?)[\s,]*$/.exec(pair) ?? [];
    if (!key) throw new Failure(400, "labels are written as KEY=VALUE, with commas between them");
    return { key: key.toLowerCase(), value };
  });
}

/** @param {View} view @returns {Filter} */
function filterOf(view) {
  const pids = parseIds(view.process);
  const tids = parseIds(view.thread);
  if (!tids) {
    throw new Failure(
      400,
      "a thread is chosen by its id: stack the timeline by thread to see them",
    );
  }
  const named = [
    { key: "app", value: view.app },
    { key: "host", value: view.host },
  ];
  return {
    pids: pids ?? [],
    tids,
    names: pids ? [] : [view.process],
    containers: view.container ? [view.container] : [],
    pods: view.pod ? [view.pod] : [],
    labels: [...named.filter((it) => it.value), ...parseLabels(view.labels)],
  };
}

/** The reverse of `filterOf`. @param {Filter} filter @returns {Partial<View>} */
export function viewOfFilter({ pids, tids, names, containers, pods, labels }) {
  const valueOf = (/** @type {string} */ key) => labels.find((it) => it.key === key)?.value ?? "";
  const others = labels.filter(({ key }) => key !== "app" && key !== "host");
  return {
    process: pids.join() || processField(names[0]),
    thread: tids.join(),
    container: containers[0] ?? "",
    pod: pods[0] ?? "",
    app: valueOf("app"),
    host: valueOf("host"),
    labels: labelsField(others),
  };
}

/** @param {Filter["labels"]} labels */
const labelsField = (labels) => labels.map(({ key, value }) => `${key}=${value}`).join();

/** The star keeps a name that is a number from being read as a PID. @param {string} name */
const processField = (name) => (parseIds(name) ? `${name}*` : name);

/** @param {View} view @param {Span} span */
export function selectionOf(view, span) {
  return { window: toWindow(span), filter: filterOf(view) };
}

/** What every request about the profiled window has. @param {View} view */
export function profileRequest(view) {
  const base = baseOf(view);
  const selection = {
    ...selectionOf(view, windowOf(view)),
    thread_time: view.time === "thread",
    sample_type: Object.entries(SampleType).find(([name]) => name === view.time)?.[1] ?? 0,
    lines: view.frames === "lines",
    no_inline: view.frames === "no-inline",
    settle: true,
    threads: view.frames === "threads",
    focus: view.focus ? [view.focus] : [],
    ignore: view.ignore ? [view.ignore] : [],
  };
  return { selection, base: base && toWindow(base) };
}

/** @typedef {ReturnType<typeof profileRequest>} ProfileRequest */

/**
 * The daemon may end a window earlier than it was asked to, where samples are still arriving. This
 * asks for just the windows of `result`, so that all parts of a view show the same samples.
 * @param {ProfileRequest} request @param {Result} result @returns {ProfileRequest}
 */
export function sameWindows({ selection }, { summary, comparison }) {
  return { selection: { ...selection, window: summary.window }, base: comparison?.base.window };
}

/**
 * A timeline of which only the groups are wanted. With thread time, it has those that only waited.
 * @param {ProfileRequest["selection"]} selection @param {number} grouping @param {number} most
 */
export function groupsRequest(selection, grouping, most) {
  return { selection, grouping, max_buckets: 2, max_groups: most, waits: selection.thread_time };
}

/** @param {View} view */
export function groupingOf(view) {
  const { by } = view;
  const label = groupedLabel(view);
  if (label) return { grouping: Grouping.label, label };
  const isKnown = by === "container" || by === "thread" || by === "host";
  return { grouping: isKnown ? Grouping[by] : Grouping.process };
}

/** @param {Filter} filter */
export function narrowTo({ tids, names, containers, pods, labels }) {
  if (containers.length) {
    // With a container, ids mean those seen inside it, so the earlier ones are cleared.
    change({ container: containers[0], pod: pods[0] ?? "", process: "", app: "", thread: "" });
  } else if (names.length) {
    change({ process: processField(names[0]), app: labels[0]?.value ?? "" });
  } else if (labels[0]?.key === "host") {
    change({ host: labels[0].value });
  } else if (labels.length) {
    const others = parseLabels(currentView().labels).filter(({ key }) => key !== labels[0].key);
    change({ labels: labelsField([...others, ...labels]) });
  } else {
    change({ thread: tids.join() });
  }
}
