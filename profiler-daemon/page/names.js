// Shortens C++ and Rust names. Their end is the method, so the rest gives way first.

/** @import {Frame} from "./messages.js" */
import { Kind, nameOf } from "./messages.js";

/** The brackets in an operator's name, and the arrow of a return type, enclose nothing. */
const TOKENS = /\boperator ?(?:\(\)|<=>|<<=?|>>=?|[<>]=?|->)|->|[<>()]|[^<>()o-]+|./gs;

/** @type {WeakMap<Frame, string[]>} */
const knownForms = new WeakMap();

/**
 * Replaces with "…" whatever is inside `depth` pairs of brackets. A name that was cut may leave
 * some open.
 * @param {string} name @param {"<>" | "()"} brackets @param {number} depth
 */
function collapse(name, [opening, closing], depth) {
  let text = "";
  let level = 0;
  let isElided = false;
  for (const [token] of name.matchAll(TOKENS)) {
    if (token === closing && level > 0) level--;
    const isInside = level >= depth;
    if (!isInside) text += token;
    else if (!isElided) text += "…";
    isElided = isInside;
    if (token === opening) level++;
  }
  return text;
}

/** The name, and then ever shorter ways to write it. @param {Frame} frame */
function formsOf(frame) {
  const name = nameOf(frame);
  if (frame.kind !== Kind.native || !name.includes("::")) return [name];
  let forms = knownForms.get(frame);
  if (!forms) {
    const plain = collapse(name, "<>", 1);
    forms = [name, collapse(name, "<>", 2), plain, collapse(plain, "()", 1)];
    knownForms.set(frame, forms);
  }
  return forms;
}

/**
 * The fullest form that has at most `room` letters, or else the shortest, split before the method.
 * @param {Frame} frame @param {number} room
 */
export function shorten(frame, room) {
  const forms = formsOf(frame);
  const text = forms.find((it) => it.length <= room) ?? forms[forms.length - 1];
  const start = forms.length > 1 ? methodStart(text) : 0;
  return { scope: text.slice(0, start), method: text.slice(start) };
}

/** The index after the last `::` outside all brackets. @param {string} name */
function methodStart(name) {
  let start = 0;
  let level = 0;
  for (const { 0: token, index } of name.matchAll(TOKENS)) {
    if (token === "<" || token === "(") level++;
    else if (token === ">" || token === ")") level--;
    else if (level === 0 && token.includes("::")) start = index + token.lastIndexOf("::") + 2;
  }
  return start;
}

/** The name in at most `room` letters. @param {Frame} frame @param {number} room */
export function fitName(frame, room) {
  const { scope, method } = shorten(frame, room);
  if (scope.length + method.length <= room) return scope + method;
  if (method.length > room) return `${method.slice(0, room - 1)}…`;
  return method.length === room ? method : `…${(scope + method).slice(1 - room)}`;
}

/** What a user may search for: also `Class::method`, with no template arguments. @param {Frame} frame */
export function spellingsOf(frame) {
  const forms = formsOf(frame);
  const bare = forms.length > 1 ? [forms[2].replaceAll("<…>", "")] : [];
  return [frame.name, ...forms, ...bare];
}
