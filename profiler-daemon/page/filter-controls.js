// The fields for host, labels, container, process, thread and functions, and what they suggest.

/** @import {Group} from "./messages.js" */
/** @import {View} from "./view.js" */
import { call } from "./api.js";
import { byId, fill, inputById, make } from "./dom.js";
import { Grouping } from "./messages.js";
import { groupsRequest, profileRequest } from "./requests.js";
import { NO_FILTERS, change, currentView } from "./view.js";

const MAX_SUGGESTIONS = 100;
const FIELDS = /** @type {const} */ ([
  "host",
  "labels",
  "container",
  "process",
  "thread",
  "focus",
  "ignore",
]);
/**
 * A click on a group also sets filters that have no field. Each is cleared when this field changes.
 */
const CLEARED_WITH = {
  host: {},
  labels: {},
  container: { pod: "" },
  process: { app: "" },
  thread: {},
  focus: {},
  ignore: {},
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
  if (field === "labels" || field === "focus" || field === "ignore") return;
  suggesting.abort();
  suggesting = new AbortController();
  const view = { ...currentView(), ...CLEARED_WITH[field], [field]: "" };
  const request = groupsRequest(profileRequest(view).selection, Grouping[field], MAX_SUGGESTIONS);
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
  // Errors are dropped: the field works without suggestions, and the profile's own query reports
  // them.
  input.onfocus = () => suggest(field).catch(() => {});
  input.onchange = () => change({ ...CLEARED_WITH[field], [field]: input.value.trim() });
}
byId("filters").onsubmit = (event) => event.preventDefault();
byId("clear-filters").onclick = () => change(NO_FILTERS);
