// What the search box matches.

/** @import {Frame} from "./messages.js" */
import { Kind } from "./messages.js";
import { spellingsOf } from "./names.js";

/**
 * Names are full of brackets and stars, so the input is a regular expression only between slashes.
 * @param {string} input
 * @returns {{matches?: (frame: Frame) => boolean, problem?: string}} Neither, if it is empty.
 */
export function parseSearch(input) {
  const text = input.trim();
  if (!text) return {};
  if (!/^\/.+\/$/.test(text)) {
    const lower = text.toLowerCase();
    return { matches: byName((name) => name.toLowerCase().includes(lower)) };
  }
  try {
    const pattern = new RegExp(text.slice(1, -1), "i");
    return { matches: byName((name) => pattern.test(name)) };
  } catch (error) {
    const reason = /** @type {Error} */ (error).message.replace(/^.*: /s, "").toLowerCase();
    return { problem: `Not a valid regular expression: ${reason}` };
  }
}

/**
 * A process is no function. If its name matched, all of its time would count.
 * @param {(name: string) => boolean} test
 */
function byName(test) {
  return (/** @type {Frame} */ frame) =>
    frame.kind !== Kind.process && spellingsOf(frame).some(test);
}
