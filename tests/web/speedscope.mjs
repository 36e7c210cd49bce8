// Opens a file in speedscope itself, and prints its table: [total, self, name] for each frame.

import { dirname } from "node:path";

import { require, withBrowser } from "./browser.mjs";

await withBrowser("file:", async (page) => {
  // It makes only the rows that are in sight.
  await page.setViewportSize({ width: 800, height: 6000 });
  await page.goto(
    `file://${dirname(require.resolve("speedscope/package.json"))}/dist/release/index.html`,
  );
  await page.setInputFiles("input[type=file]", process.argv[2]);
  await page.getByText("Sandwich").click();
  await page.locator("tr", { hasText: "%" }).first().waitFor();
  const cells = await page.$$eval("tr:has(td)", (rows) =>
    rows.map((row) => [...row.cells].map((it) => it.textContent)),
  );
  console.log(JSON.stringify(cells));
});
