// The page, for the history that `tests/e2e/web/history.rs` has written and describes.

import { runStep, settle, withBrowser } from "./browser.mjs";
import * as answers from "./stored/answers.mjs";
import * as functions from "./stored/functions.mjs";
import * as place from "./stored/place.mjs";
import * as signIn from "./stored/sign-in.mjs";
import * as threadTime from "./stored/thread-time.mjs";
import * as times from "./stored/times.mjs";

const facts = JSON.parse(process.argv[2]);
const { origin } = new URL(facts.link);
const steps = [answers, functions, place, signIn, threadTime, times].flatMap(Object.values);

await withBrowser(origin, async (page, context) => {
  /** Shows the whole history, unless `fields` says otherwise. */
  const open = async (fields = {}) => {
    const view = new URLSearchParams({ range: `${facts.from}-${facts.to}`, ...fields });
    await page.evaluate((hash) => {
      history.pushState(null, "", hash);
      dispatchEvent(new PopStateEvent("popstate"));
    }, `#${view}`);
    await settle(page);
  };
  await context.clock.install();
  await page.goto(facts.link);
  await settle(page);
  for (const step of steps) await runStep(step, page, { ...facts, context, open });
});
