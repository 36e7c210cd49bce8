// Answers that are late, or that are of a shorter window than was asked for.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { download, rows, savedFile, startDownload, waitForText } from "../browser.mjs";

/** Holds back the calls of a method, as a daemon that hangs would. Returns what lets them go on. */
async function holdBack(page, method) {
  const { promise: released, resolve: release } = Promise.withResolvers();
  await page.route(`**/api/${method}`, async (route) => {
    await released;
    await route.continue();
  });
  return async () => {
    release();
    await page.unrouteAll({ behavior: "wait" });
  };
}

export async function liveTellsOfAHangAndGoesOnAfterIt(page, { open, context }) {
  const refreshWithin = (time) =>
    Promise.all([page.waitForRequest("**/api/GetTimeline"), context.clock.fastForward(time)]);
  await open({ range: "", live: 3_600_000 });
  const release = await holdBack(page, "GetTimeline");
  await refreshWithin("01:00");
  await context.clock.fastForward("10:00");
  await waitForText(page, "#delay", /^Live is stalled: no answer for 6\d\d s$/);
  assert.match(await page.getAttribute("#live", "class"), /warning/);
  await release();
  await page.locator("#ask-again").waitFor({ state: "hidden" });
  await refreshWithin("01:00");
}

export async function aSecondDownloadLeavesTheFirstRunning(page, { open }) {
  await open();
  const release = await holdBack(page, "Export");
  await startDownload(page, ".folded");
  await startDownload(page, ".pb.gz");
  assert.equal(await page.locator(".toast", { hasText: "Preparing" }).count(), 2);
  const saved = [".folded", ".pb.gz"].map((extension) => savedFile(page, extension));
  await release();
  await Promise.all(saved);
  await page.locator(".toast").first().waitFor({ state: "detached" });
}

export async function allPartsShowTheWindowOfTheFirstAnswer(page, { open, from }) {
  // The graph gets only the first minute, as from a fleet's server when the rest is still arriving.
  const selection = {
    window: { from_unix_ms: from, to_unix_ms: from + 60_000 },
    filter: { names: ["shop"] },
  };
  await page.route("**/api/GetFlameGraph", (route) =>
    route.continue({ postData: JSON.stringify({ selection }) }),
  );
  await open({ process: "shop" });
  assert.match(await page.innerText("#headline"), /6.00 s of CPU time in 600 samples/);
  assert.deepEqual(await rows(page, "#groups"), [["100.0%", "6.00 s", "shop"]]);
  await download(page, ".folded");
  const counts = readFileSync("saved.folded", "utf8").match(/\d+$/gm).map(Number);
  assert.equal(
    counts.reduce((sum, count) => sum + count),
    600,
  );
  await page.unrouteAll({ behavior: "wait" });
}
