// The page of a host that runs the images shop:1 and shop:2, of which only the first has a team.

import assert from "node:assert/strict";
import { enter, names, press, settle, viewOf, waitForText, withBrowser } from "./browser.mjs";

const { link } = JSON.parse(process.argv[2]);

await withBrowser(new URL(link).origin, async (page) => {
  await page.goto(link);
  await page.locator("#groups tbody tr").first().waitFor();
  await settle(page);
  await page.focus("#labels");
  await page.locator('#labels-list [value="image=shop:2"]').waitFor({ state: "attached" });
  await page.locator('#by-label-list [value="container.team"]').waitFor({ state: "attached" });

  await enter(page, "#by-label", " Image");
  const images = await names(page, "#groups");
  assert.ok(images.includes("shop:1") && images.includes("shop:2"), String(images));
  await waitForText(page, "#legend", "shop:2");
  await page.locator("#groups tbody tr", { hasText: "shop:2" }).click();
  await settle(page);
  assert.equal((await viewOf(page)).labels, "image=shop:2");
  assert.deepEqual(await names(page, "#groups"), ["shop:2"]);

  await enter(page, "#labels", "team=payments");
  assert.deepEqual(await names(page, "#groups"), ["shop:1"]);
  await press(page, "By process");
  assert.equal(await page.inputValue("#by-label"), "");
  await enter(page, "#labels", "colour=red");
  await waitForText(page, "#problem", /nothing has the label colour.*container\.team/i);
});
