// The page, for a program that its CPU limit throttled. It prints the seconds of throttling.

import assert from "node:assert/strict";
import { countPixels, names, press, settle, viewOf, withBrowser } from "./browser.mjs";

const { link, from, to } = JSON.parse(process.argv[2]);

await withBrowser(new URL(link).origin, async (page) => {
  await page.goto(link);
  await settle(page);
  await page.goto(`${new URL(link).origin}/#range=${from}-${to}`);
  await page.reload();
  await settle(page);
  const [, amount, unit] = /([\d.]+) (m?s) throttled/.exec(await page.innerText("#legend"));
  const isThrottled = (red, green, blue) => red === 0x9a && green === 0x34 && blue === 0x12;
  assert.ok((await countPixels(page, "#timeline-canvas", isThrottled)) > 0);

  assert.ok(await page.isHidden("#findings"));
  await press(page, "Explain");
  const finding = page.locator("#findings li", { hasText: "throttled" });
  assert.match(
    await finding.innerText(),
    /^shop\d+ \(PID \d+\).* was throttled by its CPU limit .* render_report/,
  );
  assert.match(await page.innerText("#findings"), /Not looked at: pauses, exceptions/);

  await finding.getByRole("button").click();
  await settle(page);
  const view = await viewOf(page);
  assert.match(view.process, /^shop\d+$/);
  assert.equal(view.search, "render_report");
  assert.ok((await names(page, "#functions")).includes("render_report"));
  await page.goBack();
  await settle(page);
  assert.ok(await page.isVisible("#findings li"));
  console.log(unit === "s" ? amount : amount / 1000);
});
