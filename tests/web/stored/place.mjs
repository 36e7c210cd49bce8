// The reader keeps their place. With the filter `shop`, `level_N` is in row N + 2 of the graph.

import assert from "node:assert/strict";
import { enter, press, settle, viewOf, waitForText } from "../browser.mjs";
import { clickFrame, firstRow, frameAt, scrollTo } from "./graph.mjs";

const focusedText = (page) => page.evaluate(() => document.activeElement.textContent);

async function zoomToLevel40(page, open) {
  await open({ process: "shop" });
  await scrollTo(page, 37);
  await clickFrame(page, 5, 0.3);
}

export async function aReloadShowsTheZoomedFrame(page, { open }) {
  await zoomToLevel40(page, open);
  await page.reload();
  await waitForText(page, "#zoom", /Zoomed to\s+level_40 app\s+60.0% of the profile's CPU time/);
  await settle(page);
  assert.equal(await frameAt(page, 2, 0.9), "level_40");
}

export async function invertedOpensAtTheHotFunctionsAndBackReturns(page, { open }) {
  await zoomToLevel40(page, open);
  await press(page, "Inverted");
  assert.equal(await frameAt(page, 1, 0.3), "deep_leaf");
  await page.goBack();
  await waitForText(page, "#zoom-name", "level_40");
  assert.equal(await firstRow(page), 37);
  await page.goBack();
  await page.locator("#zoom").waitFor({ state: "hidden" });
  assert.equal(await firstRow(page), 37);
}

export async function aZoomThatAFilterDroppedStaysAway(page, { open }) {
  await zoomToLevel40(page, open);
  await enter(page, "#process", "cron");
  assert.equal((await viewOf(page)).zoom, undefined);
  await press(page, "Clear filters");
  assert.ok(await page.isHidden("#zoom"));
}

export async function theTooltipFollowsScrolling(page, { open }) {
  await open({ process: "shop" });
  await scrollTo(page, 0);
  assert.equal(await frameAt(page, 5, 0.3), "level_3");
  await scrollTo(page, 10);
  await waitForText(page, "#tooltip", /^level_13app/);
}

export async function liveKeepsFocusAndTooltip(page, { open, context }) {
  const refresh = async () => {
    const rows = await page.$("#functions tbody");
    await context.clock.fastForward("01:00");
    await page.waitForFunction((it) => !it.isConnected, rows);
  };
  await page.mouse.move(0, 0);
  await open({ range: "", live: 3_600_000, process: "shop" });
  await page.focus("#flame");
  await page.keyboard.press("ArrowDown");
  const [name] = (await page.innerText("#tooltip")).split("\n");
  await page.keyboard.press("ArrowDown");
  const tooltip = await page.innerText("#tooltip");
  await refresh();
  assert.ok(await page.isVisible("#tooltip"));
  assert.equal(await page.innerText("#tooltip"), tooltip);
  await page.keyboard.press("ArrowUp");
  assert.equal((await page.innerText("#tooltip")).split("\n")[0], name);

  for (const [id, text] of [
    ["#legend", "shop"],
    ["#functions", "shop_total app"],
  ]) {
    await page.locator(`${id} button`, { hasText: text }).evaluate((it) => it.focus());
    await refresh();
    assert.equal(await focusedText(page), text);
  }
}

export async function aSmallWindowHasRoomForFunctionsAndCallers(page, { open }) {
  const usual = page.viewportSize();
  await page.setViewportSize({ width: 1024, height: 700 });
  await open({ time: "thread", by: "thread" });
  await page.locator("#functions").getByText("find_or_insert").click();
  await settle(page);
  const [functions, calls] = await Promise.all(
    ["#functions", "#callers tbody tr"].map((id) => page.locator(id).first().boundingBox()),
  );
  assert.ok(functions.height >= 120, `${functions.height}`);
  assert.ok(calls.y >= functions.y + functions.height && calls.y + calls.height <= 700);
  await page.setViewportSize(usual);
}
