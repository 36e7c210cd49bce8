// The token, as typed or from the link. It is taken out of the address, which is then safe to
// share.

const KEY = "token";
let token = "";

/** Moves a token from the address to the storage of this origin, where other tabs find it. */
export function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const given = fields.get(KEY);
  if (given !== null) {
    keepToken(given);
    fields.delete(KEY);
    history.replaceState(null, "", `#${fields}`);
  }
}

/** @param {string} text A link, or a bare token. */
export function keepToken(text) {
  const given = /[#&]token=([0-9a-f]{32})/.exec(text)?.[1] ?? text.trim();
  // Other characters are invalid in a header. Every request would then fail before it was sent,
  // and the page would never ask for the token again.
  token = /^[ -~]*$/.test(given) ? given : "";
  try {
    localStorage.setItem(KEY, token);
  } catch {
    // With storage switched off, the token is kept only until the page is closed.
  }
}

export function currentToken() {
  try {
    return localStorage.getItem(KEY) ?? token;
  } catch {
    return token;
  }
}
