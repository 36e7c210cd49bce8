// Answers that are late, or that are of a shorter window than was asked for.

import assert from "node:assert/strict";
import { EventEmitter, on } from "node:events";
import { readFileSync } from "node:fs";
import { download, rows, savedFile, startDownload, waitForText } from "../browser.mjs";

/** Holds back the calls of a method, as a daemon that hangs would. Returns what waits for the next. */
async function holdBack(page, method) {
  const emitter = new EventEmitter();
  const calls = on(emitter, "call", { signal: AbortSignal.timeout(90_000) });
  await page.route(`**/api/${method}`, (route) => emitter.emit("call", route));
  return async () => (await calls.next()).value[0];
}

export async function liveGoesOnAfterOneHangAndSparesAHostThatStaysSlow(page, { open, context }) {
  await open({ range: "", live: 3_600_000 });
  const nextCall = await holdBack(page, "GetTimeline");
  const stallRefresh = async () => {
    const call = await nextCall();
    await context.clock.fastForward("10:00");
    await waitForText(page, "#delay", /^Live is stalled: no answer for \d{3} s$/);
    assert.match(await page.getAttribute("#live", "class"), /warning/);
    await call.continue();
    await page.locator("#ask-again").waitFor({ state: "hidden" });
  };
  await stallRefresh();
  await context.clock.fastForward("01:00");
  await stallRefresh();
  await waitForText(page, "#delay", /^Live waits \d{4} s, to spare the host$/);
  await page.unrouteAll();
}

export async function aSecondDownloadLeavesTheFirstRunning(page, { open }) {
  await open();
  const nextCall = await holdBack(page, "Export");
  await startDownload(page, ".folded");
  await startDownload(page, ".pb.gz");
  const calls = [await nextCall(), await nextCall()];
  assert.equal(await page.locator(".toast", { hasText: "Preparing" }).count(), 2);
  const saved = [".folded", ".pb.gz"].map((extension) => savedFile(page, extension));
  await Promise.all([...saved, ...calls.map((call) => call.continue())]);
  await page.locator(".toast").first().waitFor({ state: "detached" });
  await page.unrouteAll();
}

export async function allPartsShowTheWindowOfTheFirstAnswer(page, { open, from }) {
  // The graph gets only the first minute, as from a fleet's server when the rest is still arriving.
  const selection = {
    window: { from_unix_ms: from, to_unix_ms: from + 60_000 },
    filter: { names: ["shop"] },
  };
  await page.route("**/api/GetFlameGraph", async (route) => {
    const graph = await (await route.fetch({ postData: JSON.stringify({ selection }) })).json();
    graph.summary.warnings.push("the end of the window is still arriving from the hosts");
    await route.fulfill({ json: graph });
  });
  await open({ process: "shop" });
  assert.match(
    await page.innerText("#headline"),
    /6.00 s of CPU time in 600 samples · the end is still arriving/,
  );
  assert.deepEqual(await rows(page, "#groups"), [["100.0%", "6.00 s", "shop"]]);
  await download(page, ".folded");
  const counts = readFileSync("saved.folded", "utf8").match(/\d+$/gm).map(Number);
  assert.equal(
    counts.reduce((sum, count) => sum + count),
    600,
  );
  await page.unrouteAll({ behavior: "wait" });
}
