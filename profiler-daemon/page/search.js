// What the search box matches.

/**
 * Names are full of brackets and stars, so text is plain unless it stands between slashes.
 * @param {string} input @returns {((name: string) => boolean) | undefined}
 */
export function matcher(input) {
  const text = input.trim();
  if (!text) return undefined;
  if (/^\/.+\/$/.test(text)) {
    try {
      const pattern = new RegExp(text.slice(1, -1), "i");
      return (name) => pattern.test(name);
    } catch {
      // It is no regular expression, so it is text.
    }
  }
  const lower = text.toLowerCase();
  return (name) => name.toLowerCase().includes(lower);
}
