// Times that are typed, and times in messages. The browser is at UTC+5:30, and the daemon at UTC.

import assert from "node:assert/strict";
import { enter, settle, viewOf } from "../browser.mjs";

const [MINUTE, HOUR] = [60_000, 3_600_000];

/** As in `2026-03-01 03:12:00`. */
const local = (time) => new Date(time + 5.5 * HOUR).toISOString().slice(0, 19).replace("T", " ");
const rangeOf = async (page) => (await viewOf(page)).range.split("-").map(Number);

async function type(page, from, to) {
  await page.fill("#from", from);
  await enter(page, "#to", to);
  assert.equal(await page.textContent("#range-error"), "", `${from} to ${to}`);
  return rangeOf(page);
}

export async function toTakesTheDateAndZoneOfFrom(page, { open }) {
  await open();
  const start = Date.parse("2025-12-25T14:00+05:30");
  const expected = [start, start + 5 * MINUTE];
  assert.deepEqual(await type(page, "2025-12-25 14:00:00", "14:05:00"), expected);
  assert.deepEqual(await type(page, "2025-12-25 08:30 UTC", "08:35"), expected);
  assert.deepEqual(await type(page, "Thu Dec 25 08:30:00 UTC 2025", "8:35am"), expected);
}

export async function theHeadlineCanBeTypedBack(page, { open, from, to }) {
  await open();
  const [start, end] = (await page.innerText("#headline b")).split(" to ");
  assert.match(end, /GMT\+5:30$/);
  await open({ range: `${from}-${from + MINUTE}` });
  assert.deepEqual(await type(page, start, end), [from, to]);
}

export async function aTimeMayBeRelative(page, { open }) {
  await open();
  for (const text of ["now-10m", "10m"]) {
    const before = Date.now();
    const [from] = await type(page, text, "");
    assert.ok(before <= from + 10 * MINUTE && from + 10 * MINUTE <= Date.now(), text);
  }
  const [from, to] = await type(page, "yesterday 14:00", "3pm");
  assert.deepEqual([local(from).slice(11), to - from], ["14:00:00", HOUR]);
}

export async function aTypedRangeNeverStandsOverOtherData(page, { open, from, to }) {
  await open();
  await page.fill("#from", local(from + MINUTE));
  await page.click("#headline");
  await settle(page);
  assert.deepEqual(await rangeOf(page), [from + MINUTE, to]);

  await page.fill("#from", "soon");
  await page.click("#headline");
  await settle(page);
  assert.match(await page.innerText("#range-error"), /03:12[^]*still shows the range from before/);
  await page.press("#from", "Escape");
  assert.equal(await page.inputValue("#from"), local(from + MINUTE));
  assert.ok(await page.isHidden("#range-error"));
}

export async function messagesAreInLocalTime(page, { open, from }) {
  await open({ range: `${from - 2 * HOUR}-${from - HOUR}` });
  const problem = await page.innerText("#problem");
  assert.match(problem, new RegExp(`from ${local(from - 2 * HOUR)} to .*which is ${local(from)}`));
  assert.doesNotMatch(problem, /UTC/);

  await open({ range: `${from - MINUTE}-${from + MINUTE}` });
  const gap = new RegExp(`No history from ${local(from - MINUTE)} to [-\\d: ]+ GMT\\+5:30`);
  assert.match(await page.textContent("#notes"), gap);
}
