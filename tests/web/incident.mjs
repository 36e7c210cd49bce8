// An engineer looks back at an incident. `tests/e2e/web.rs` has staged it, and passes the facts.

import assert from "node:assert/strict";
import { resolve } from "node:path";

import {
  countPixels,
  download,
  drag,
  enter,
  names,
  pointAt,
  press,
  rows,
  runStep,
  settle,
  tooltipAt,
  viewOf,
  withBrowser,
} from "./browser.mjs";

const { link, started, quiet, incident, stall, hostile } = JSON.parse(process.argv[2]);
const { origin, hash } = new URL(link);
const middle = ([from, to]) => (from + to) / 2;
const iso = (time) => new Date(time).toISOString();

async function showEverything(page) {
  await page.fill("#from", iso(started - 4000));
  await enter(page, "#to", iso(stall[1] + 500));
}

async function signIn(page) {
  await page.goto(`${origin}/#by=container`);
  await page.getByText("This page needs its link").waitFor();
  await enter(page, "#link", "0".repeat(32));
  assert.ok(await page.isVisible("#sign-in"));
  await enter(page, "#link", link);
  assert.ok((await names(page, "#groups")).includes("checkout"), "the view is kept");

  await page.evaluate(() => localStorage.clear());
  await page.goto("about:blank");
  await page.goto(link);
  await page.locator("#functions tbody tr").first().waitFor();
  assert.ok(!page.url().includes(hash.split("=")[1]), "the address is safe to share");
}

async function readTimeline(page) {
  await press(page, "5m");
  const [from, to] = (await viewOf(page)).range.split("-");
  assert.equal(to - from, 300_000);
  await showEverything(page);
  await press(page, "By container");
  assert.match(await page.innerText("#legend"), /checkout[^]*samples lost/);
  assert.match(await tooltipAt(page, await pointAt(page, started - 3000)), /No history/);
  assert.match(await tooltipAt(page, await pointAt(page, middle(stall))), /samples were lost/);
  assert.doesNotMatch(await tooltipAt(page, await pointAt(page, started - 3000)), /lost/);
  const isRed = (red, green, blue) => red > 200 && green < 60 && blue < 60;
  assert.ok((await countPixels(page, "#timeline-canvas", isRed)) > 50);
}

async function findWhatGrew(page) {
  await drag(page, ...incident);
  await page.selectOption("#against", { label: "the hour before" });
  await settle(page);
  const [[change, , , container]] = await rows(page, "#groups");
  assert.equal(container, "checkout");
  assert.match(change, /^\+[\d.]+ s$/);
  assert.equal((await names(page, "#functions"))[0], "match_rule");
  assert.ok((await countPixels(page, "#flame-canvas", (red, green) => red > green + 100)) > 10_000);

  await page.click("#groups tbody tr");
  await settle(page);
  assert.equal(await page.inputValue("#container"), "checkout");
  await page.click("#functions tbody tr");
  await settle(page);
  assert.deepEqual(await names(page, "#callers"), ["apply_discounts"]);
  await page.click("#callers tbody tr");
  await settle(page);
  assert.deepEqual(await names(page, "#callers"), ["price_item"]);
  assert.deepEqual((await names(page, "#callees")).slice(0, 2), ["match_rule", "cache_lookup"]);
}

async function saveFiles(page) {
  for (const extension of [
    ".trace.zip",
    ".pb.gz",
    ".speedscope.json",
    ".folded",
    ".svg",
    ".diff.svg",
  ]) {
    assert.match(
      await download(page, extension),
      new RegExp(`.-checkout-cpu-[-\\d]+${extension}$`),
    );
  }
  console.log(JSON.stringify((await viewOf(page)).select.split("-").map(Number)));
}

async function shareAndGoBack(page, context) {
  const other = await context.newPage();
  await other.goto(page.url());
  await other.locator("#callees tbody tr").first().waitFor();
  await settle(other);
  for (const id of ["#headline", "aside"])
    assert.equal(await other.innerText(id), await page.innerText(id));
  await other.close();

  for (let step = 0; step < 3; step++) await page.goBack();
  await page.waitForFunction(() => document.querySelector("#container").value === "");
  await settle(page);
  assert.ok(await page.isHidden("#calls"));
  assert.deepEqual(await names(page, "#groups"), ["checkout", "search"]);
}

async function compareWithDraggedWindow(page) {
  await drag(page, ...quiet);
  await page.keyboard.down("Shift");
  await drag(page, ...incident);
  await page.keyboard.up("Shift");
  await press(page, "Change");
  const [first] = await rows(page, "#functions");
  assert.match(first.join("|"), /^−.*\|0\|match_rule/, "what has gone is listed");
  await page.selectOption("#against", { label: "a day earlier" });
  await settle(page);
  assert.match(
    await page.innerText("#problem"),
    /Nothing to compare with.*outside the stored range/,
  );
  await press(page, "Stop comparing");
  await drag(page, ...incident);
}

async function useFlameGraph(page) {
  await enter(page, "#container", "checkout");
  const isKernel = (red, green, blue) => blue > green + 40 && red > green && blue > red + 20;
  assert.ok((await countPixels(page, "#flame-canvas", isKernel)) > 100);
  await page.focus("#flame");
  await page.keyboard.press("/");
  await page.keyboard.type("PRICE_");
  // `price_item` is only ever under `reprice_catalog`, and counts once.
  await press(page, "Total");
  const [[, total, name]] = await rows(page, "#functions");
  assert.match(name, /^reprice_catalog/);
  assert.equal(await page.innerText("#matched"), `${total} of the profile's CPU time`);
  await page.fill("#search", "");

  await page.focus("#flame");
  await page.keyboard.press("i");
  await settle(page);
  await page.keyboard.press("ArrowDown");
  assert.match(await page.innerText("#tooltip"), /^match_rule/);
  await page.keyboard.press("Enter");
  await page.reload();
  await page.locator("#reset-zoom").waitFor();
  await settle(page);
  const box = await page.locator("#flame").boundingBox();
  for (const x of [box.x + 3, box.x + box.width - 30]) {
    assert.match(
      await tooltipAt(page, [x, box.y + 48]),
      /^apply_discounts/,
      "the zoom fills the width",
    );
  }
  await page.mouse.click(box.x + 50, box.y + 8);
  assert.ok(await page.isHidden("#reset-zoom"));
  await press(page, "Top down");
}

async function filterAndZoom(page) {
  await press(page, "By thread");
  await page.locator("#legend").getByText("worker").click();
  await settle(page);
  const functions = await names(page, "#functions");
  assert.ok(
    functions.includes("handle_request") && !functions.includes("match_rule"),
    `${functions}`,
  );
  await press(page, "Thread time");
  assert.match(await page.innerText("#headline"), /of thread time: .*running.*sleeping/);
  assert.match((await names(page, "#functions")).join(), /nanosleep/);
  await press(page, "CPU time");
  await enter(page, "#thread", "worker");
  assert.match(await page.innerText("#problem"), /by its id/);
  await press(page, "Clear filters");
  await enter(page, "#process", "nothing-like-it");
  assert.match(await page.innerText("#problem"), /no such process/);
  await press(page, "Clear filters");

  await press(page, "Zoom to selection");
  await page.focus("#timeline");
  for (const key of ["ArrowRight", "ArrowRight", "Shift+ArrowRight", "Enter"]) {
    await page.keyboard.press(key);
    await settle(page);
  }
  const [from, to] = (await viewOf(page)).range.split("-").map(Number);
  assert.ok(to - from < 1000 && Math.abs(from - incident[0]) < (incident[1] - incident[0]) / 2);
  assert.match(
    await tooltipAt(page, await pointAt(page, (from + to) / 2)),
    /:\d\d\.\d\d0 to .*:\d\d\.\d\d0/,
  );
}

async function meetFlawedAndHostileNames(page, context) {
  await showEverything(page);
  await enter(page, "#process", "stripped");
  await page.click("#show-notes");
  const note =
    /have a frame with no name, .* in stripped, build id \w{40}.*: the binary is stripped/;
  assert.match(await page.innerText("#notes"), note);
  await page.keyboard.press("Escape");
  await page.focus("#flame");
  for (let row = 0; row < 2; row++) await page.keyboard.press("ArrowDown");
  assert.match(await page.innerText("#tooltip"), /No name: the binary is stripped/);

  await enter(page, "#process", "<*");
  await enter(page, "#search", "<script>");
  assert.ok((await rows(page, "#functions"))[0].at(-1).startsWith(hostile));
  await page.click("#functions tbody tr");
  await settle(page);
  assert.ok((await page.textContent("#calls-name")).startsWith(hostile));
  assert.equal(await page.locator("body script, body img[src=x], body i").count(), 0);
  await page.fill("#search", "");
  await press(page, "Clear filters");

  const viewer = await context.newPage();
  for (const file of ["hostile.svg", "hostile.diff.svg"]) {
    await viewer.goto(`file://${resolve(file)}`);
    const titles = await viewer.locator("#frames title").allTextContents();
    assert.ok(
      titles.some((it) => it.startsWith(hostile)),
      `${titles}`,
    );
    assert.equal(await viewer.locator("#frames script, img, parsererror").count(), 0);
  }
  await viewer.close();
}

async function switchTheme(page) {
  const look = async () => [
    await page.$eval("html", (it) => getComputedStyle(it).backgroundColor),
    await countPixels(
      page,
      "#flame-canvas",
      (...channels) => Math.min(...channels) > 130 && Math.min(...channels) < 200,
    ),
  ];
  const [light, paleInLight] = await look();
  await press(page, "Switch between light and dark");
  const [dark, paleInDark] = await look();
  assert.ok(light !== dark && paleInDark < paleInLight / 2, `${paleInDark} of ${paleInLight}`);
}

async function followLive(page, context) {
  await press(page, "1m");
  await press(page, "Live");
  const [address, headline] = [page.url(), await page.textContent("#headline")];
  await page.waitForFunction(
    (it) => document.querySelector("#headline").textContent !== it,
    headline,
  );
  assert.equal(page.url(), address);
  await press(page, "Live");

  await context.setOffline(true);
  await press(page, "5m");
  assert.match(await page.innerText("#problem"), /No connection/);
  await context.setOffline(false);
  await press(page, "Try again");
  assert.ok(await page.isVisible("#flame"));
}

await withBrowser(origin, async (page, context) => {
  for (const step of [
    signIn,
    readTimeline,
    findWhatGrew,
    saveFiles,
    shareAndGoBack,
    compareWithDraggedWindow,
    useFlameGraph,
    filterAndZoom,
    meetFlawedAndHostileNames,
    switchTheme,
    followLive,
  ]) {
    await runStep(step, page, context);
  }
});
