// Debian's Chromium, and ways to look at the page as a user does.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";

/** Finds what `cargo xtask test` installed, through NODE_PATH. */
export const require = createRequire(import.meta.url);

/** Fails if a page logs an error, opens a dialog, or asks for anything outside `origin`. */
export async function withBrowser(origin, use) {
  const browser = await require("playwright-core").chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
  try {
    // A zone that is not the daemon's, and not a whole hour from it.
    const context = await browser.newContext({
      viewport: { width: 1400, height: 820 },
      timezoneId: "Asia/Kolkata",
      // The tests make their own authority.
      ignoreHTTPSErrors: true,
    });
    context.setDefaultTimeout(30_000);
    const faults = [];
    context.on("weberror", (it) => faults.push(it.error().stack));
    context.on("dialog", (it) => (faults.push(`a dialog: ${it.message()}`), it.dismiss()));
    context.on("console", (it) => {
      if (it.type() === "error" && !it.text().startsWith("Failed to load resource"))
        faults.push(it.text());
    });
    context.on("request", (it) => {
      if (!/^(file|blob|data):/.test(it.url()) && !it.url().startsWith(origin))
        faults.push(it.url());
    });
    try {
      await use(await context.newPage(), context);
    } finally {
      assert.deepEqual(faults, []);
    }
  } finally {
    await browser.close();
  }
}

/** Waits until every part of the page shows the current view. */
export async function settle(page) {
  await page.locator('#timeline-card[aria-busy="false"]').waitFor({ state: "attached" });
  await page.locator('[aria-busy="true"]').first().waitFor({ state: "detached" });
}

export async function press(page, name) {
  await page.getByRole("button", { name, exact: true }).first().click();
  await settle(page);
}

export async function enter(page, id, text) {
  await page.fill(id, text);
  await page.press(id, "Enter");
  await settle(page);
}

/** The text of each cell of each row. */
export const rows = (page, id) =>
  page.$$eval(`${id} tbody tr`, (all) =>
    all.map((row) => [...row.cells].map((it) => it.textContent)),
  );

export const names = async (page, id) =>
  (await rows(page, id)).map((row) => row.at(-1).split(" ")[0]);

export const viewOf = (page) =>
  page.evaluate(() => Object.fromEntries(new URLSearchParams(location.hash.slice(1))));

/** Where on the screen the timeline has a time. */
export async function pointAt(page, time) {
  const [from, to] = (await viewOf(page)).range.split("-").map(Number);
  const { left, right } = await page.evaluate(
    async () => (await import("./timeline-draw.js")).MARGIN,
  );
  const box = await page.locator("#timeline").boundingBox();
  return [box.x + left + ((time - from) / (to - from)) * (box.width - left - right), box.y + 60];
}

export async function drag(page, from, to) {
  await page.mouse.move(...(await pointAt(page, from)));
  await page.mouse.down();
  await page.mouse.move(...(await pointAt(page, to)), { steps: 3 });
  await page.mouse.up();
  await settle(page);
}

export async function tooltipAt(page, [x, y]) {
  await page.mouse.move(x, y);
  return page.innerText("#tooltip");
}

/** How many pixels of a canvas are opaque and pass `test`, a function of red, green and blue. */
export async function countPixels(page, id, test) {
  const colours = await page.$eval(id, (canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const counts = new Map();
    for (const pixel of new Uint32Array(data.buffer))
      counts.set(pixel, (counts.get(pixel) ?? 0) + 1);
    return [...counts].filter(([pixel]) => pixel >>> 24 === 255);
  });
  const passing = colours.filter(([pixel]) =>
    test(pixel & 255, (pixel >> 8) & 255, (pixel >> 16) & 255),
  );
  return passing.reduce((sum, [, count]) => sum + count, 0);
}
