import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-eval": "error", "prefer-const": ["error", { destructuring: "all" }] } },
  {
    files: ["src/**"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...markup.map((property) => ({ property }))] },
  },
  // Some of a test's functions run in the page.
  { files: ["tests/**"], languageOptions: { globals: { ...globals.nodeBuiltin, ...globals.browser } } },
];
