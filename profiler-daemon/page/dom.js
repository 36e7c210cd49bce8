// Makes elements. Strings always become text and never HTML, since names come from profiled
// processes.

import { printable } from "./format.js";

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {HTMLElement} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(
    ...children.flatMap((it) => (typeof it === "string" ? printable(it) : it || [])),
  );
}

/**
 * Like `fill`, but the focus stays on the button of the same name, wherever that has moved to.
 * @param {HTMLElement} parent @param {Child[]} children
 */
export function refill(parent, ...children) {
  const buttons = () => [...parent.querySelectorAll("button")];
  const focused = buttons().find((it) => it === document.activeElement);
  fill(parent, ...children);
  if (!focused) return;
  const successor = buttons().find((it) => it.textContent === focused.textContent);
  successor?.focus({ preventScroll: true });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {Child[]} children
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/** @param {Child[]} children */
export const quiet = (...children) => make("span", { className: "quiet" }, ...children);

/** @param {string} colour */
export function swatch(colour) {
  const element = make("span", { className: "swatch" });
  element.style.background = colour;
  return element;
}

/**
 * A row of buttons of which one is pressed. Returns the function that presses one.
 * @param {string} id @param {[value: string, label: string][]} choices @param {(value: string) => void} choose
 */
export function segments(id, choices, choose) {
  const buttons = choices.map(([value, label]) =>
    make("button", { value, onclick: () => choose(value) }, label),
  );
  fill(byId(id), ...buttons);
  return (/** @type {string} */ value) =>
    buttons.forEach((it) => (it.ariaPressed = String(it.value === value)));
}

/**
 * Clears a canvas, and lets it be drawn on in CSS pixels.
 * @param {string} id @param {number} width @param {number} height
 */
export function blankCanvas(id, width, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId(id));
  const [across, down] = [width, height].map((it) => Math.round(it * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down)
    Object.assign(canvas, { width: across, height: down });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.textBaseline = "middle";
  return context;
}
