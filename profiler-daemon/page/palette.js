// The colours of the two canvases.

/** @import {Frame} from "./messages.js" */
import { hash } from "./keys.js";
import { Kind } from "./messages.js";
import { isDark } from "./theme.js";

const LIGHT = {
  text: "#1b2028",
  quiet: "#5d6675",
  grid: "#e7e9ed",
  gap: "#c3c9d3",
  lost: "#d92d2d",
  pause: "#5b21b6",
  throttled: "#9a3412",
  other: "#b3bac6",
  narrow: "#d3d7de",
  match: "#e879f9",
  unmatched: "#e6e8ec",
};
const DARK = {
  text: "#f4f6f9",
  quiet: "#97a1b0",
  grid: "#272d37",
  gap: "#414a59",
  lost: "#ff6b6b",
  pause: "#ddd0ff",
  throttled: "#fed7aa",
  other: "#586273",
  narrow: "#3b4351",
  match: "#a831bd",
  unmatched: "#2b323d",
};
const SERIES = [
  "#4c84e8",
  "#f0953a",
  "#35ad82",
  "#a678e2",
  "#e3c13b",
  "#3db8d3",
  "#e57fb0",
  "#9a7b5c",
];

export const MAX_SERIES = SERIES.length;
export const ink = () => (isDark() ? DARK : LIGHT);

/** @type {Map<string, string>} */
let seriesColours = new Map();

/** A name keeps its colour from one timeline to the next. @param {string[]} names */
export function colourSeries(names) {
  const free = SERIES.filter((colour) => !names.some((name) => seriesColours.get(name) === colour));
  const colours = names.map((name) => seriesColours.get(name) ?? free.shift() ?? SERIES[0]);
  seriesColours = new Map(names.map((name, index) => [name, colours[index]]));
  return colours;
}

/** Hue and saturation. */
export const CODE = {
  native: [27, 88],
  kernel: [258, 62],
  managed: [145, 48],
  wait: [200, 70],
  flawed: [30, 14],
  process: [218, 16],
};

/** @param {number[]} code @param {number} [variation] From -1 to 1. */
export function codeColour([hue, saturation], variation = 0) {
  // Dark yellow looks brown, so the dark theme varies the hue less.
  if (isDark())
    return `hsl(${hue - 5 + 4 * variation} ${saturation * 0.75}% ${39 + 4 * variation}%)`;
  return `hsl(${hue + 9 * variation} ${saturation}% ${76 + 4 * variation}%)`;
}

/** @param {Frame} frame */
export function frameColour({ name, kind, flaw }) {
  if (flaw) return codeColour(CODE.flawed);
  if (kind === Kind.process) return codeColour(CODE.process);
  if (kind === Kind.marker) return codeColour(CODE.wait);
  const code =
    kind === Kind.kernel ? CODE.kernel : kind === Kind.managed ? CODE.managed : CODE.native;
  return codeColour(code, (hash(name) % 9) / 4 - 1);
}

/** @param {number} change From -1 (only in the base) to 1 (only in the window). */
export function changeColour(change) {
  const strength = Math.round(Math.abs(change) * 20) / 20;
  const lightness = isDark() ? 26 + 16 * strength : 89 - 19 * strength;
  return `hsl(${change > 0 ? 4 : 214} ${(isDark() ? 62 : 88) * Math.sqrt(strength)}% ${lightness}%)`;
}
