// The page, for .NET apps that collected garbage, threw and waited for locks.

import assert from "node:assert/strict";
import { countPixels, press, rows, settle, withBrowser } from "./browser.mjs";

const link = process.argv[2];

await withBrowser(new URL(link).origin, async (page) => {
  await page.goto(link);
  await settle(page);
  assert.match(await page.innerText("#legend"), /\d m?s of GC pauses/);
  const isPause = (red, green, blue) => red === 0x5b && green === 0x21 && blue === 0xb6;
  assert.ok((await countPixels(page, "#timeline-canvas", isPause)) > 0);

  for (const [button, headline, hottest] of [
    ["Allocations", /\d MiB allocated/, /^Checkout.Render\(int32\)/],
    ["Locks", /\d s spent waiting for locks/, /^Checkout.Enter\(/],
    ["Exceptions", /800 exceptions thrown/, /^Checkout.Reserve\(\)/],
  ]) {
    await press(page, button);
    assert.match(await page.innerText("#headline"), headline);
    assert.match((await rows(page, "#functions"))[0].at(-1), hottest);
  }
  await page.locator("#functions").getByText("Checkout.ComputeAsync()").click();
  await settle(page);
  const callees = await rows(page, "#callees");
  assert.equal(
    callees.reduce((throws, row) => throws + Number(row[1]), 0),
    800,
  );
});
