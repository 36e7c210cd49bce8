// The token, as typed or from the link. It is taken out of the address, which is then safe to
// share. All tabs use one stored token, so a new one replaces it only once the daemon accepts it.

const KEY = "token";
/** The accepted token, for a browser whose storage is switched off. */
let kept = "";
/** A token that the daemon has yet to accept or refuse. @type {string | undefined} */
let offered;
let wasOfferRefused = false;

export function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const given = fields.get(KEY);
  if (given !== null) {
    offerToken(given);
    fields.delete(KEY);
    history.replaceState(null, "", `#${fields}`);
  }
}

/** @param {string} text A link, or a bare token. */
export function offerToken(text) {
  const given = /[#&]token=([0-9a-f]{32})/.exec(text)?.[1] ?? text.trim();
  // Other characters are invalid in a header. Every request would then fail before it was sent,
  // and the page would never ask for the token again.
  offered = /^[ -~]*$/.test(given) ? given : "";
}

export function currentToken() {
  try {
    return offered ?? localStorage.getItem(KEY) ?? kept;
  } catch {
    return kept;
  }
}

/** @param {string} token */
export function tokenWasAccepted(token) {
  wasOfferRefused = false;
  if (token !== offered) return;
  kept = token;
  offered = undefined;
  try {
    localStorage.setItem(KEY, token);
  } catch {
    // With storage switched off, the token is kept only until the page is closed.
  }
}

/** @param {string} token */
export function tokenWasRefused(token) {
  if (token !== offered) return;
  offered = undefined;
  wasOfferRefused = true;
}

/** Why the user must sign in. It is empty if they have never tried. */
export function whySignedOut() {
  if (wasOfferRefused) return "That was refused: the token is wrong, or the link is an old one.";
  return currentToken() && "The last link or token that this browser had no longer works.";
}
