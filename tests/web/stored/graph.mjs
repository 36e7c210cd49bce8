// Ways to look at the flame graph, which is a canvas, through its tooltip.

import { settle, tooltipAt } from "../browser.mjs";

const ROW = 19;

/** A point of the graph's panel, in its `row` from the top and at `share` of its width. */
export async function spot(page, row, share) {
  const box = await page.locator("#flame").boundingBox();
  return [box.x + share * (box.width - 20), box.y + (row + 0.5) * ROW];
}

export const frameAt = async (page, row, share) =>
  (await tooltipAt(page, await spot(page, row, share))).split("\n")[0];

/** Scrolls so that this row of the whole graph is the first in sight. */
export const scrollTo = (page, row) =>
  page.$eval("#flame", (flame, top) => (flame.scrollTop = top), row * ROW);

export const firstRow = async (page) =>
  Math.round((await page.$eval("#flame", (it) => it.scrollTop)) / ROW);

export async function clickFrame(page, row, share, button = "left") {
  await page.mouse.click(...(await spot(page, row, share)), { button });
  await settle(page);
}
