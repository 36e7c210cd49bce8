// Calls to the daemon.

import { currentToken, tokenWasAccepted, tokenWasRefused } from "./token.js";

export class Failure extends Error {
  /** @param {number} status Zero if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the daemon or its database is out of order, whatever was asked. */
  get isOutage() {
    return this.status === 0 || this.status >= 500;
  }
}

let clockOffset = 0;

/** The time on the daemon's host, whose clock need not agree with the browser's. */
export const now = () => Date.now() + clockOffset;

/**
 * If the token of an old link is refused, this tries the stored one.
 * @param {string} method @param {object} request @param {AbortSignal} [signal]
 * @returns {Promise<Response>}
 */
async function post(method, request, signal) {
  const token = currentToken();
  const response = await fetch(`api/${method}`, {
    method: "POST",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: JSON.stringify(request),
    signal,
  });
  // A server says that its database is down only to a user whom it has let in.
  if (response.ok || response.status === 503) tokenWasAccepted(token);
  if (response.status !== 401) return response;
  tokenWasRefused(token);
  return currentToken() === token ? response : post(method, request, signal);
}

/**
 * @param {string} method @param {object} request @param {AbortSignal} [signal]
 * @returns {Promise<Blob>}
 */
export async function fetchBytes(method, request, signal) {
  try {
    const response = await post(method, request, signal);
    // The Date header is rounded down to whole seconds, so we add half of one and ignore small
    // offsets.
    const offset = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now();
    clockOffset = Math.abs(offset) > 3000 ? offset : 0;
    if (!response.ok) throw new Failure(response.status, await response.text());
    return await response.blob();
  } catch (error) {
    if (error instanceof Failure || signal?.aborted) throw error;
    throw new Failure(0, "the daemon did not answer: check that it runs, and any SSH tunnel too");
  }
}

/**
 * Calls a method, and joins the messages of its stream into one by appending their lists.
 * @param {string} method @param {object} request @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(method, request, signal) {
  const text = await (await fetchBytes(method, request, signal)).text();
  const [whole, ...rest] = text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  for (const [field, value] of Object.entries(whole)) {
    if (Array.isArray(value)) whole[field] = value.concat(...rest.map((part) => part[field]));
  }
  return whole;
}

/**
 * Caches the answer to one method's latest request. A different request cancels the one before.
 * @template Answer
 */
export class Query {
  #method;
  #request = "";
  #cancel = new AbortController();
  /** @type {Promise<Answer> | undefined} */
  #answer;
  isAnswered = false;

  /** @param {string} method */
  constructor(method) {
    this.#method = method;
  }

  /** Sets the request. It is not sent until `answer` is called. @param {object} request */
  want(request) {
    const text = JSON.stringify(request);
    if (text !== this.#request) this.forget();
    this.#request = text;
  }

  forget() {
    this.#cancel.abort();
    this.#cancel = new AbortController();
    this.#answer = undefined;
    this.isAnswered = false;
  }

  /** @returns {Promise<Answer>} */
  answer() {
    const { signal } = this.#cancel;
    this.#answer ??= call(this.#method, JSON.parse(this.#request), signal).then((answer) => {
      signal.throwIfAborted();
      this.isAnswered = true;
      return answer;
    });
    return this.#answer;
  }
}
