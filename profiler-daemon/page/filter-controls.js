// The fields for host, labels, container, process and thread, and what they suggest.

/** @import {Group} from "./messages.js" */
/** @import {View} from "./view.js" */
import { call } from "./api.js";
import { byId, fill, inputById, make } from "./dom.js";
import { Grouping } from "./messages.js";
import { selectionOf } from "./requests.js";
import { NO_FILTERS, change, currentView, windowOf } from "./view.js";

const FIELDS = /** @type {const} */ (["host", "labels", "container", "process", "thread"]);
/** Filters that come with a click on a group, and go when its field changes. */
const COMPANIONS = {
  host: {},
  labels: {},
  container: { pod: "" },
  process: { app: "" },
  thread: {},
};
let suggesting = new AbortController();

/** @param {View} view */
export function showFilterControls(view) {
  for (const field of FIELDS) inputById(field).value = view[field];
  const others = [view.pod && `pod ${view.pod}`, view.app && `app ${view.app}`].filter(Boolean);
  fill(byId("other-filters"), others.join(", "));
  byId("clear-filters").hidden = !others.length && FIELDS.every((field) => !view[field]);
}

/** @param {typeof FIELDS[number]} field */
async function suggest(field) {
  if (field === "labels") return;
  suggesting.abort();
  suggesting = new AbortController();
  const view = { ...currentView(), ...COMPANIONS[field], [field]: "" };
  const request = {
    selection: selectionOf(view, windowOf(view)),
    grouping: Grouping[field],
    max_buckets: 2,
    max_groups: 100,
  };
  /** @type {{groups: Group[]}} */
  const { groups } = await call("GetTimeline", request, suggesting.signal);
  const options = groups.map(({ name, filter }) => {
    const value =
      filter &&
      String(filter.containers[0] ?? filter.names[0] ?? filter.tids[0] ?? filter.labels[0].value);
    return value && make("option", { value }, name);
  });
  fill(byId(`${field}-list`), ...options);
}

for (const field of FIELDS) {
  const input = inputById(field);
  // The field works without suggestions, and a real failure shows with the profile.
  input.onfocus = () => suggest(field).catch(() => {});
  input.onchange = () => change({ ...COMPANIONS[field], [field]: input.value.trim() });
}
byId("filters").onsubmit = (event) => event.preventDefault();
byId("clear-filters").onclick = () => change(NO_FILTERS);
