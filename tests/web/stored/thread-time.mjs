// Threads and processes that only wait.

import assert from "node:assert/strict";
import { download, enter, names, press, rows, settle, viewOf } from "../browser.mjs";

export async function aThreadThatOnlyWaitsIsListedAndSuggested(page, { open }) {
  await open({ time: "thread", by: "thread", process: "shop" });
  assert.deepEqual(await rows(page, "#threads"), [
    ["90.9%", "10.0 min", "shop: reaper (101)"],
    ["9.1%", "60.0 s", "shop (100)"],
  ]);
  for (const [field, value] of [
    ["thread", "101"],
    ["process", "dozer"],
  ]) {
    await page.click(`#${field}`);
    await page.locator(`#${field}-list [value="${value}"]`).waitFor({ state: "attached" });
  }
  await page.click("#threads tbody tr");
  await settle(page);
  assert.equal((await viewOf(page)).thread, "101");
}

export async function anIdleProcessLeadsToThreadTime(page, { open }) {
  await open({ process: "dozer" });
  assert.match(await page.innerText("#problem"), /matches process dozer was idle/);
  await press(page, "Show thread time");
  assert.equal((await names(page, "#functions"))[0], "pause");
}

export async function messagesNameNoOptionThatThePageLacks(page, { open }) {
  await open({ container: "till" });
  await enter(page, "#process", "9999");
  const text = await page.innerText("#problem");
  assert.match(text, /nothing matches container till and PID 9999/);
  assert.doesNotMatch(text, /--|profiler ps|Show thread time/);
}

export async function aFileIsNamedForItsHostAndMode(page, { open }) {
  await open({ time: "thread", process: "dozer" });
  const name = await download(page, ".folded");
  assert.match(name, /^web-1-dozer-thread-time-\d{4}-\d\d-\d\d-\d{6}\.folded$/);
}
