// `cargo xtask lint` installs eslint and its rules outside the repository, and sets NODE_PATH.

import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const { browser, node } = require("globals");

export default [
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-eval": "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["**/*.js"], languageOptions: { globals: browser } },
  {
    files: ["tests/workloads/**/*.js"],
    languageOptions: { globals: node, sourceType: "commonjs" },
    // One makes code from strings, to see that it gets no wrong name.
    rules: { "no-eval": "off" },
  },
  // Tests run in Node, and hand functions to the browser.
  { files: ["**/*.mjs"], languageOptions: { globals: { ...browser, ...node } } },
];
