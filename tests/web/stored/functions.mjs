// Finding a function, reading its name, and opening its callers and its hot lines.

import assert from "node:assert/strict";
import { enter, names, press, rows, settle, tooltipAt, waitForText } from "../browser.mjs";
import { clickFrame, firstRow, scrollTo, spot } from "./graph.mjs";

export async function aSearchCountsFunctionsAndNotProcesses(page, { open }) {
  await open({ process: "shop", search: "shop" });
  assert.equal(await page.innerText("#matched"), "10.0% of the profile's CPU time");
  assert.match(await page.innerText("#functions thead"), /% of the profile's CPU time/);
  await scrollTo(page, 0);
  const tooltip = await tooltipAt(page, await spot(page, 3, 0.3));
  assert.match(tooltip, /Total 60.0% of the profile's CPU time/);
}

export async function aSearchLeadsToItsMatches(page, { open }) {
  await open({ process: "shop" });
  await scrollTo(page, 0);
  await page.fill("#search", "/deep_leaf|shop_total/");
  await settle(page);
  assert.ok((await firstRow(page)) > 40, "the widest match is in row 63");
  for (const name of ["deep_leaf", "shop_total", "deep_leaf"]) {
    await page.press("#search", "Enter");
    await waitForText(page, "#zoom-name", name);
  }
  assert.match(await page.innerText("#next-match"), /^Match 1 of 2/);
}

export async function focusAndIgnoreChooseStacks(page, { open }) {
  await open({ process: "shop" });
  await enter(page, "#focus", "SHOP_total");
  assert.deepEqual(await names(page, "#functions"), ["shop_total", "main"]);
  await open({ process: "shop", ignore: "level_*" });
  assert.match(await page.innerText("#headline"), / 2,400 samples/);
  await press(page, "Threads");
  await scrollTo(page, 0);
  assert.match(await tooltipAt(page, await spot(page, 3, 0.5)), /^main/);
}

export async function aBadPatternIsNotAMiss(page, { open }) {
  await open();
  await enter(page, "#search", "/deep_(/");
  assert.match(await page.innerText("#matched"), /^Not a valid regular expression: unterminated/);
  assert.equal((await names(page, "#functions"))[0], "deep_leaf");
  await enter(page, "#search", "deep_(");
  assert.equal(await page.innerText("#matched"), "No match");
}

export async function aLongNameKeepsItsMethodAndCanBeCopied(page, { open, template }) {
  await open({ process: "shop", search: "Index::find_or_insert" });
  assert.deepEqual(await rows(page, "#functions"), [
    ["20.0%", "20.0%", "store::Index<…>::find_or_insert(…) const app"],
  ]);
  const method = page.locator("#functions").getByText("find_or_insert");
  assert.ok(await method.evaluate((it) => it.scrollWidth <= it.clientWidth));
  await method.click();
  await settle(page);
  assert.equal(await page.innerText("#full-name"), template);
  await press(page, "Copy");
  await waitForText(page, "#copy-name", "Copied");
  await page.fill("#search", "");
  await page.press("#search", "Control+v");
  assert.equal(await page.inputValue("#search"), template);

  await open({ search: "Endless" });
  await page.click("#functions tbody tr");
  await settle(page);
  assert.match(await page.innerText("#full-name"), /^store::Endless<long, .{4000,}…$/);
}

export async function namesGiveWayFromTheInside(page) {
  const cases = [
    ["a::Map<b::Key<int>, c>::get(int)", 32, "a::Map<b::Key<int>, c>::get(int)"],
    ["a::Map<b::Key<int>, c>::get(int)", 31, "a::Map<b::Key<…>, c>::get(int)"],
    ["a::Map<b::Key<int>, c>::get(int)", 20, "a::Map<…>::get(int)"],
    ["a::Map<b::Key<int>, c>::get(int)", 12, "…<…>::get(…)"],
    ["a::Map<b::Key<int>, c>::get(int)", 4, "get…"],
    ["a::Log<char, long>::operator<<(a::Text)", 32, "a::Log<…>::operator<<(a::Text)"],
    ["a::Ptr<char, long>::operator->() const", 30, "a::Ptr<…>::operator->() const"],
    ["a::Less<char>::operator()(char, char)", 26, "a::Less<…>::operator()(…)"],
    ["<a::Job<fn() -> u8> as b::Run>::run", 30, "<a::Job<…> as b::Run>::run"],
    ["a::Cut<long, long, lo…", 12, "a::Cut<…"],
    ["a_plain_c_function", 8, "a_plain…"],
  ];
  const fitted = await page.evaluate(async (cases) => {
    const { fitName } = await import(`${location.origin}/names.js`);
    return cases.map(([name, room]) => fitName({ name, kind: 1 }, room));
  }, cases);
  assert.deepEqual(
    fitted,
    cases.map((it) => it[2]),
  );
}

export async function aFrameOpensItsCallersAndHotLines(page, { open }) {
  await open({ process: "shop" });
  await scrollTo(page, 0);
  await clickFrame(page, 5, 0.3, "right");
  assert.deepEqual(await names(page, "#callers"), ["level_2"]);
  await press(page, "Hot lines");
  assert.match(await page.innerText("#lines"), /No lines are known/);

  await enter(page, "#search", "deep_leaf");
  await page.click("#zoom-calls");
  await settle(page);
  assert.deepEqual(await names(page, "#callers"), ["level_60"]);
  await page.click("#zoom-lines");
  await settle(page);
  assert.deepEqual(await rows(page, "#lines"), [
    ["40.0%", "40.0%", "deep.c:12"],
    ["20.0%", "20.0%", "deep.c:15"],
  ]);
}
