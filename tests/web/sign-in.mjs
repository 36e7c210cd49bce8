// Opens a page that has a configured token, over TLS.

import assert from "node:assert/strict";
import { enter, names, withBrowser } from "./browser.mjs";

const { link, token } = JSON.parse(process.argv[2]);

await withBrowser(link, async (page) => {
  await page.goto(link);
  await page.getByText("This page needs its link or token").waitFor();
  for (const wrong of [token.toLowerCase(), "пароль"]) {
    await enter(page, "#link", wrong);
    assert.match(await page.innerText("#sign-in"), /That was refused/);
  }
  await enter(page, "#link", ` ${token} `);
  await page.reload();
  await page.locator("#functions tbody tr").first().waitFor();
  assert.equal((await names(page, "#functions"))[0], "work");
});
