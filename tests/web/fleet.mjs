// The page of `profiler serve`, with the hosts a and b, of which only b has the label zone=two.

import assert from "node:assert/strict";
import { enter, names, press, settle, viewOf, withBrowser } from "./browser.mjs";

const { link, range, samples } = JSON.parse(process.argv[2]);

await withBrowser(new URL(link).origin, async (page) => {
  const shows = async (count) => {
    const headline = (await page.innerText("#headline")).replaceAll(",", "");
    assert.match(headline, new RegExp(` in ${count} samples`));
  };
  await page.goto(`${link}&range=${range}`);
  await settle(page);
  await shows(2 * samples);
  await press(page, "By host");
  assert.deepEqual((await names(page, "#groups")).sort(), ["a", "b"]);

  await enter(page, "#labels", "Zone = two, env=test");
  assert.deepEqual(await names(page, "#groups"), ["b"]);
  await shows(samples);
  await press(page, "Clear filters");
  await page.locator("#groups tbody tr").first().click();
  await settle(page);
  assert.equal((await viewOf(page)).host, "a");
  await shows(samples);
});
