// The field that groups by a label, and the suggestions of both fields for labels.

/** @import {View} from "./view.js" */
import { call } from "./api.js";
import { byId, fill, inputById, make } from "./dom.js";
import { profileRequest } from "./requests.js";
import { change, currentView, groupedLabel } from "./view.js";

/** Nobody types these, and each has a field of its own. */
const IDS = ["container_id", "pod_id"];
const byLabel = inputById("by-label");
let suggesting = new AbortController();

/** @param {View} view */
export function showLabelControls(view) {
  byLabel.value = groupedLabel(view);
}

async function suggest() {
  suggesting.abort();
  suggesting = new AbortController();
  const { selection } = profileRequest({ ...currentView(), labels: "" });
  /** @type {{labels: {key: string, values: string[]}[]}} */
  const { labels } = await call("ListLabels", { selection }, suggesting.signal);
  const named = labels.filter(({ key }) => !IDS.includes(key));
  const option = (/** @type {string} */ value) => make("option", { value });
  const pairs = named.flatMap(({ key, values }) => values.map((value) => `${key}=${value}`));
  fill(byId("by-label-list"), ...named.map(({ key }) => option(key)));
  fill(byId("labels-list"), ...pairs.map(option));
}

for (const input of [byLabel, inputById("labels")]) {
  // The fields work without suggestions, and the profile's own query reports any error.
  input.addEventListener("focus", () => suggest().catch(() => {}));
}
byLabel.onchange = () => {
  const key = byLabel.value.trim().toLowerCase();
  change({ by: key && `label:${key}` });
};
