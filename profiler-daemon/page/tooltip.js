// The one tooltip.

/** @import {Child} from "./dom.js" */
import { byId, fill, make } from "./dom.js";

const tooltip = byId("tooltip");

/** @param {number} x @param {number} y @param {(Child[] | false)[]} lines */
export function showTooltip(x, y, lines) {
  fill(tooltip, ...lines.map((line) => line && make("div", {}, ...line)));
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${Math.max(4, x + 14 + width < innerWidth ? x + 14 : x - 14 - width)}px`;
  tooltip.style.top = `${Math.max(4, y + 18 + height < innerHeight ? y + 18 : y - 10 - height)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
