// A table of numbers with a name at the end of each row.

/** @import {Result} from "./messages.js" */
import { make, quiet, refill } from "./dom.js";
import { count, percent, unitOf } from "./format.js";

const MAX_ROWS = 100;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number} value
 * @property {(value: number) => string} text
 * @property {boolean} [isChange]
 * @property {boolean} [hasBar]
 */

/**
 * @template Row
 * @typedef {object} Table
 * @property {Row[]} rows
 * @property {Column<Row>[]} columns
 * @property {string} title The heading of the column of names.
 * @property {string} unit What the shares are of, if there are any.
 * @property {(row: Row) => string} name
 * @property {(row: Row) => HTMLElement} [label] Shown in place of the name.
 * @property {(row: Row) => (() => void) | undefined} action
 * @property {(row: Row) => boolean} [isChosen]
 * @property {string} [sort] A title in lower case, with a "-" before it for the reverse order.
 * @property {(sort: string) => void} [onSort]
 * @property {string} empty What to say if there are no rows.
 */

/**
 * The columns for one measure of time: its share of the whole, or in a comparison its change.
 * @template Row
 * @param {Result} result @param {(row: Row) => number} nanos @param {(row: Row) => number} base
 * @returns {Column<Row>[]}
 */
export function timeColumns({ summary, comparison }, nanos, base) {
  const { title, text, signed } = unitOf(summary);
  if (!comparison) {
    return [
      { title: "Share", value: nanos, text: (it) => percent(it, summary.time_ns), hasBar: true },
      { title, value: nanos, text },
    ];
  }
  return [
    {
      title: "Change",
      value: (row) => nanos(row) - base(row),
      text: signed,
      isChange: true,
      hasBar: true,
    },
    { title: "Base", value: base, text },
    { title: "Window", value: nanos, text },
  ];
}

/** @template Row @param {HTMLElement} parent @param {Table<Row>} table */
export function showTable(parent, table) {
  const { columns, name, sort = "", onSort } = table;
  const titles = [...columns.map((column) => column.title), table.title];
  const sorted = Math.max(
    titles.findIndex((title) => title.toLowerCase() === sort.replace("-", "")),
    0,
  );
  const [isReversed, value] = [sort.startsWith("-"), columns[sorted]?.value];
  const rows = table.rows.toSorted(
    (a, b) =>
      (isReversed ? -1 : 1) * (value ? value(b) - value(a) : name(a).localeCompare(name(b))),
  );

  const headings = titles.map((title, index) => {
    const isNumber = index < columns.length;
    const onclick = () =>
      onSort?.((index === sorted && !isReversed ? "-" : "") + title.toLowerCase());
    const heading = make(
      "th",
      { className: isNumber ? "number" : "" },
      onSort ? make("button", { onclick }, title) : title,
      !isNumber && table.unit && quiet(table.unit),
    );
    if (onSort && index === sorted)
      heading.ariaSort = isNumber === isReversed ? "ascending" : "descending";
    return heading;
  });
  const largest = columns.map(({ value }) =>
    rows.reduce((most, row) => Math.max(most, Math.abs(value(row))), 1),
  );
  const lines = rows.slice(0, MAX_ROWS).map((row) => makeRow(table, row, largest));

  const note =
    rows.length > MAX_ROWS
      ? `And ${count(rows.length - MAX_ROWS)} more.`
      : rows.length
        ? ""
        : table.empty;
  refill(
    parent,
    make(
      "table",
      {},
      make("thead", {}, make("tr", {}, ...headings)),
      make("tbody", { onkeydown: moveFocus }, ...lines),
    ),
    note && make("p", { className: "quiet" }, note),
  );
  // The Tab key stops at one row only, and the arrow keys move between rows.
  parent.querySelector("tbody button")?.removeAttribute("tabindex");
}

/** @template Row @param {Table<Row>} table @param {Row} row @param {number[]} largest */
function makeRow({ columns, name, label, action, isChosen }, row, largest) {
  const cells = columns.map(({ value, text, isChange, hasBar }, index) => {
    const number = value(row);
    const cell = make("td", { className: "number" }, text(number));
    if (isChange && number) cell.classList.add(number > 0 ? "more" : "less");
    if (hasBar) cell.style.setProperty("--share", `${(100 * Math.abs(number)) / largest[index]}%`);
    return cell;
  });
  const [content, onclick] = [label?.(row) ?? name(row), action(row) ?? null];
  const ariaPressed = isChosen ? String(isChosen(row)) : null;
  const named = onclick ? make("button", { tabIndex: -1, ariaPressed }, content) : content;
  const last = make("td", {}, named);
  last.title = last.textContent ?? "";
  const line = make("tr", { onclick }, ...cells, last);
  line.classList.toggle("clickable", onclick !== null);
  line.classList.toggle("chosen", ariaPressed === "true");
  return line;
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const buttons = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll("button")];
  buttons[buttons.findIndex((button) => button === event.target) + step]?.focus();
}
