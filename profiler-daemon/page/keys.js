// Short hashes that identify a frame or a call path in the page's URL. They stay valid after a
// reload.

/** @import {Frame} from "./messages.js" */

/** @param {number} state @param {number} value */
export function mix(state, value) {
  const product = Math.imul(state ^ value, 0x9e3779b1);
  return ((product ^ (product >>> 15)) + 1) >>> 0;
}

/** @param {string} text */
export function hash(text) {
  let state = 1;
  for (let index = 0; index < text.length; index++) state = mix(state, text.charCodeAt(index));
  return state;
}

/** @param {Frame} frame */
export const frameHash = ({ name, module, kind, flaw }) =>
  hash(`${kind} ${flaw} ${module} ${name}`);

/** @param {Frame} frame */
export const frameKey = (frame) => frameHash(frame).toString(36);
