// Measures the page on a flame graph of 100,000 nodes, from a real daemon.
//
// usage: frame-time.mjs PROFILER

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { setTimeout } from "node:timers/promises";

import { settle, withBrowser } from "./browser.mjs";

const FRAMES = 200;
const profiler = process.argv[2];
const folder = mkdtempSync(`${tmpdir()}/profiler-`);
const run = (program, ...words) => execFileSync(program, words, { cwd: folder, encoding: "utf8" });

/** Runs in the page. Returns the milliseconds that each action takes until its pixels are there. */
async function measure([action, frames]) {
  const [flame, search, canvas] = ["flame", "search", "flame-canvas"].map((id) =>
    document.getElementById(id),
  );
  const { left, top, width } = flame.getBoundingClientRect();
  const at = (frame, row) => ({
    clientX: left + ((frame * 0.618) % 1) * width,
    clientY: top + 19 * row + 9,
    bubbles: true,
  });
  const actions = {
    hover: (frame) => canvas.dispatchEvent(new PointerEvent("pointermove", at(frame, frame % 20))),
    scroll: (frame) => (
      (flame.scrollTop = (frame * 40) % 600),
      flame.dispatchEvent(new Event("scroll"))
    ),
    zoom: (frame) =>
      canvas.dispatchEvent(new MouseEvent("click", at(frame, frame % 2 ? 0 : 3 + (frame % 5)))),
    search: (frame) => ((search.value = `step_${frame}`), search.dispatchEvent(new Event("input"))),
  };
  const times = [];
  flame.scrollTop = 0;
  for (let frame = 0; frame < frames; frame++) {
    await new Promise(requestAnimationFrame);
    const began = performance.now();
    actions[action](frame);
    // The page answers in microtasks. Then layout and the canvas are forced to catch up.
    for (let turn = 0; turn < 200; turn++) await null;
    document.body.getBoundingClientRect();
    canvas.getContext("2d").getImageData(0, 0, 1, 1);
    times.push(performance.now() - began);
    // Chromium ignores more than 20 changes of the address a second.
    await new Promise((resolve) => window.setTimeout(resolve, 50));
  }
  return times.sort((a, b) => a - b);
}

run(
  "sh",
  "-c",
  `python3 ${import.meta.dirname}/../tools/make_wide.py 20000 | cc -O1 -x c - -o wide`,
);
const options =
  "run --data-dir data --socket socket --http 0 --attach none --name wide --frequency 997";
const daemon = spawn(profiler, options.split(" "), { cwd: folder, stdio: "ignore" });
try {
  await setTimeout(2000);
  run("./wide", "15");
  const link = JSON.parse(run(profiler, "status", "--json", "--socket", "socket")).page_url;
  await withBrowser(new URL(link).origin, async (page) => {
    const began = performance.now();
    await page.goto(link);
    const key = await page.locator("#flame-key", { hasText: "widest" }).textContent();
    await settle(page);
    console.log(`load: ${Math.round(performance.now() - began)} ms, ${/[\d,]+ frames/.exec(key)}`);
    assert.match(key, /widest 100,000 frames/);
    for (const action of ["hover", "scroll", "zoom", "search"]) {
      const times = await page.evaluate(measure, [action, FRAMES]);
      const [median, slow] = [0.5, 0.95].map((share) => times[share * FRAMES].toFixed(1));
      console.log(`${action}: median ${median} ms, 95th percentile ${slow} ms`);
    }
  });
} finally {
  daemon.kill();
  await once(daemon, "exit");
  rmSync(folder, { recursive: true });
}
