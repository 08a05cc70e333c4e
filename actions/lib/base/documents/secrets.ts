const SECRET = new RegExp(
  [
    /(?<![A-Za-z0-9])(?:hf_|api_org_|gh[pousr]_)[A-Za-z0-9]{20,}/,
    /\bgithub_pat_\w{20,}/,
    /\b(?:AKIA|ASIA)[A-Z0-9]{16}\b/,
    /\bsk-(?:proj-|ant-)[\w-]{20,}|\bsk-[A-Za-z0-9]{32,}/,
    // A password in a URL.
    /(?<=:\/\/)[^\s/:@]{1,200}:[^\s/@]{1,200}(?=@)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** Overwrites what looks like a credential with as many x's, and says where each began. */
export function maskSecrets(text: string): {
  masked: string;
  offsets: number[];
} {
  const offsets: number[] = [];
  const masked = text.replaceAll(SECRET, (secret: string, offset: number) => {
    offsets.push(offset);
    return "x".repeat(secret.length);
  });
  return { masked, offsets };
}

/** How other programs' logs show credentials that have no telling form. */
const LOGGED_SECRET =
  /(?<=(?:secret_?access_?key|session_?token|password|api_?key|signature)["']? ?[=:] ?["']?|\bBearer )[\w+/=.%~-]{8,}|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+/gi;
/** A shorter value would blot out ordinary words. */
const SHORTEST_SECRET = 8;

const knownSecrets = new Set<string>();

/** Has `hideSecrets` blot out this value too, for the rest of the process. */
export function rememberSecret(value: string | undefined): void {
  if (value !== undefined && value.length >= SHORTEST_SECRET) {
    knownSecrets.add(value);
  }
}

/** Makes text fit for a log, a comment or a record. */
export function hideSecrets(text: string): string {
  let hidden = text;
  for (const secret of knownSecrets) {
    hidden = hidden.replaceAll(secret, "***");
  }
  return maskSecrets(hidden).masked.replaceAll(LOGGED_SECRET, "***");
}
