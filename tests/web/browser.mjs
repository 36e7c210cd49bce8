// Debian's Chromium or Firefox, and ways to look at the page as a user does.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, renameSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { setTimeout } from "node:timers/promises";

/** Finds what `cargo xtask test` installed, through NODE_PATH. */
export const require = createRequire(import.meta.url);

const PROGRAM = process.env.PROFILER_TEST_BROWSER ?? "chromium";
const TIMEOUT = 30_000;
const DOWNLOADS = resolve("downloads");

function launch() {
  const { chromium, firefox } = require("playwright-core");
  const executablePath = execFileSync("which", [PROGRAM], { encoding: "utf8" }).trim();
  if (PROGRAM === "chromium") {
    const onlyLoopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
    return chromium.launch({
      executablePath,
      args: ["--disable-gpu", "--disable-quic", onlyLoopback],
    });
  }
  mkdirSync(DOWNLOADS, { recursive: true });
  // This channel speaks WebDriver BiDi, and so needs no patched build of Firefox.
  const firefoxUserPrefs = {
    "network.dns.disabled": true,
    // Without a screen no window is active, and fields would get no focus or change events.
    "focusmanager.testmode": true,
    // The panel of downloads would take the focus from the page.
    "browser.download.alwaysOpenPanel": false,
  };
  return firefox.launch({
    executablePath,
    channel: "moz-firefox",
    firefoxUserPrefs,
    downloadsPath: DOWNLOADS,
  });
}

/** Fails if a page logs an error, opens a dialog, or asks for anything outside `origin`. */
export async function withBrowser(origin, use) {
  const browser = await launch();
  try {
    // A zone that is not the daemon's, and not a whole hour from it.
    const context = await browser.newContext({
      viewport: { width: 1400, height: 820 },
      timezoneId: "Asia/Kolkata",
      // The tests make their own authority.
      ignoreHTTPSErrors: true,
    });
    context.setDefaultTimeout(TIMEOUT);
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

/** Runs a step of a test. If it fails, this prints what the page showed. */
export async function runStep(step, page, ...rest) {
  try {
    await step(page, ...rest);
  } catch (error) {
    const text = await page.innerText("body");
    console.error(`${step.name} failed at ${page.url()}\n${text.slice(0, 1500)}`);
    throw error;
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
  // Firefox counts a field as changed only if a key was pressed in it.
  await page.fill(id, text.slice(0, -1));
  await page.keyboard.type(text.slice(-1));
  await page.press(id, "Enter");
  await settle(page);
}

export async function startDownload(page, extension) {
  await press(page, "Download");
  await page.locator("#formats").getByText(extension, { exact: true }).click();
}

/**
 * Call it before the download starts. It moves the file to `saved` plus the extension, and gives
 * the name that the page chose.
 */
export async function savedFile(page, extension) {
  if (PROGRAM === "chromium") {
    const isWanted = (it) => it.suggestedFilename().endsWith(extension);
    const download = await page.waitForEvent("download", isWanted);
    await download.saveAs(`saved${extension}`);
    return download.suggestedFilename();
  }
  // Playwright tells of no download in Firefox, which keeps a file empty until it is whole.
  const isWhole = (name) => name.endsWith(extension) && statSync(`${DOWNLOADS}/${name}`).size > 0;
  for (const end = Date.now() + TIMEOUT; Date.now() < end; await setTimeout(50)) {
    const name = readdirSync(DOWNLOADS).find(isWhole);
    if (!name) continue;
    renameSync(`${DOWNLOADS}/${name}`, `saved${extension}`);
    return name;
  }
  assert.fail(`no ${extension} file was saved`);
}

export async function download(page, extension) {
  const [name] = await Promise.all([savedFile(page, extension), startDownload(page, extension)]);
  return name;
}

/** Waits until an element is in sight and has this text, or text that matches. */
export const waitForText = (page, id, hasText) => page.locator(id, { hasText }).waitFor();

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
