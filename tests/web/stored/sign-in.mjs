// Links and tokens that are wrong.

import assert from "node:assert/strict";
import { enter, names, press, waitForText } from "../browser.mjs";

const OLD_TOKEN = "0".repeat(32);

export async function anOldLinkSignsNobodyOut(page, { open, context, link }) {
  await open();
  const other = await context.newPage();
  await other.goto(`${new URL(link).origin}/#token=${OLD_TOKEN}`);
  await waitForText(other, "#functions", "deep_leaf");
  await other.close();
  await page.bringToFront();
  await press(page, "Inverted");
  assert.ok(await page.isHidden("#sign-in"));
}

export async function aWrongTokenGetsAMessage(page, { open, link }) {
  await open();
  await page.evaluate((token) => localStorage.setItem("token", token), OLD_TOKEN);
  await press(page, "Inverted");
  assert.match(await page.innerText("#sign-in-error"), /no longer works/);
  await enter(page, "#link", "a guess");
  assert.match(await page.innerText("#sign-in-error"), /That was refused/);
  await enter(page, "#link", link);
  assert.ok(await page.isHidden("#sign-in"));
  assert.equal((await names(page, "#functions"))[0], "deep_leaf");
}
