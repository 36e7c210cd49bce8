// Times as people type them.

import { DAY, HOUR, MINUTE, SECOND } from "./format.js";

/** @type {Record<string, number>} */
const UNITS = { ms: 1, s: SECOND, m: MINUTE, h: HOUR, d: DAY, w: 7 * DAY };
const AMOUNT =
  /(\d+(?:\.\d+)?) ?(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) ?/g;
const CIVIL =
  /^(?:(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ t]|$))?(?:(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?)? ?(z|utc|gmt|[+-]\d\d:?\d\d)?$/;

/** Unix milliseconds. @param {string} input @param {number} now @returns {number | undefined} */
export function parseMoment(input, now) {
  const text = input.trim().toLowerCase().replace(/\s+/g, " ");
  if (text === "now") return now;
  if (/^\d{10}(\.\d+)?$/.test(text)) return Math.round(Number(text) * SECOND);
  if (/^\d{13}$/.test(text)) return Number(text);
  const amounts = [...text.matchAll(AMOUNT)];
  if (amounts.length && text.replace(AMOUNT, "") === "ago") {
    const lengths = amounts.map(
      ([, number, unit]) => Number(number) * (UNITS[unit] ?? UNITS[unit[0]]),
    );
    return Math.round(lengths.reduce((time, length) => time - length, now));
  }
  return parseCivil(text, now);
}

/**
 * A time of day with no date means its most recent occurrence.
 * @param {string} text
 * @param {number} now
 */
function parseCivil(text, now) {
  const [, year, month, day, hour, minute = "0", second = "0", half, zone] = CIVIL.exec(text) ?? [];
  const hours = half ? (Number(hour) % 12) + (half === "pm" ? 12 : 0) : Number(hour ?? 0);
  if (!(year || hour) || hours > 23 || Number(minute) > 59 || Number(second) >= 60)
    return undefined;
  const [, sign, zoneHours, zoneMinutes] = /([+-])(\d\d):?(\d\d)/.exec(zone ?? "") ?? [
    "",
    "+",
    "0",
    "0",
  ];
  const offset = Number(`${sign}1`) * (Number(zoneHours) * HOUR + Number(zoneMinutes) * MINUTE);

  const millis = Math.round(Number(second) * SECOND);
  /** @param {number} year @param {number} month @param {number} day */
  const on = (year, month, day) =>
    zone
      ? Date.UTC(year, month, day, hours, Number(minute), 0, millis) - offset
      : new Date(year, month, day, hours, Number(minute), 0, millis).getTime();
  if (year) {
    const exists = new Date(Date.UTC(+year, +month - 1, +day)).getUTCMonth() === +month - 1;
    return exists ? on(+year, +month - 1, +day) : undefined;
  }
  // In another zone, it may be tomorrow already or still yesterday.
  const today = new Date(now);
  const times = [1, 0, -1, -2].map((days) =>
    on(today.getFullYear(), today.getMonth(), today.getDate() + days),
  );
  return times.find((time) => time <= now);
}
