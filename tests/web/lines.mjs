// The page, for a program whose hot line is in an inlined function.

import assert from "node:assert/strict";
import { press, rows, settle, withBrowser } from "./browser.mjs";

const link = process.argv[2];

await withBrowser(new URL(link).origin, async (page) => {
  const hottest = async () => (await rows(page, "#functions"))[0].at(-1);
  await page.goto(link);
  await settle(page);
  assert.match(await hottest(), /^shop::inner\(int\) cpp/);
  await press(page, "Lines");
  assert.match(await hottest(), /^shop::inner\(int\) inlined.cpp:13/);
  await press(page, "No inlined");
  assert.match(await hottest(), /^shop::outer\(int\) cpp/);
});
