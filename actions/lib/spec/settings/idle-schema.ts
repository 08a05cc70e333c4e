import * as field from "#base/documents/fields.ts";

const YEAR_MINUTES = 525_600;

export const idleMinutes = field.number({ min: 0, max: YEAR_MINUTES });

export const IDLE_POLICY_FIELDS = {
  idle_minutes: idleMinutes
    .optional()
    .describe(
      "The idle_minutes of versions that set none and are not pinned. Default: they never go idle.",
    ),
  wake_minutes: field
    .number({ above: 0, max: YEAR_MINUTES })
    .default(60)
    .describe("The idle_minutes of a woken version whose own is 0."),
};
