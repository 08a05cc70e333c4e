import { fenced } from "#base/documents/markdown.ts";

/** They are distinguishable on both light and dark pages. */
const COLOURS = "#218bff, #e16f24, #8c959f";

/** A Mermaid chart, which GitHub draws. Its lines are blue, orange and grey. */
export function chart(statements: readonly string[]): string {
  const config = {
    xyChart: { width: 640, height: 300, titleFontSize: 15 },
    themeVariables: { xyChart: { plotColorPalette: COLOURS } },
  };
  return fenced(
    [
      `%%{init: ${JSON.stringify(config)}}%%`,
      "xychart-beta",
      ...statements.map((statement) => `  ${statement}`),
    ].join("\n"),
    "mermaid",
  );
}
