// What the search box matches.

/**
 * Names are full of brackets and stars, so the input is a regular expression only between slashes.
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
      // It is not a valid regular expression, so it is matched as plain text.
    }
  }
  const lower = text.toLowerCase();
  return (name) => name.toLowerCase().includes(lower);
}
