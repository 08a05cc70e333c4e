const SECRET = new RegExp(
  [
    /(?<![A-Za-z0-9])(?:hf_|api_org_|gh[pousr]_)[A-Za-z0-9]{20,}/,
    /\bgithub_pat_\w{20,}/,
    /\bpaddock_[0-9a-f]{48}\b/,
    /\b(?:AKIA|ASIA)[A-Z0-9]{16}\b/,
    /\bsk-(?:proj-|ant-)[\w-]{20,}|\bsk-[A-Za-z0-9]{32,}/,
    // A password in a URL.
    /(?<=:\/\/)[^\s/:@]{1,200}:[^\s/@]{1,200}(?=@)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** Replaces each likely credential with x's of the same length, and returns the offset of each. */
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

/** Matches JWTs, and credentials with no recognizable prefix by the label before them in a log. */
const LOGGED_SECRET =
  /(?<=(?:secret_?access_?key|session_?token|password|api_?key|signature)["']? ?[=:] ?["']?|\bBearer )[\w+/=.%~-]{8,}|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+/gi;
/** Hiding a shorter value would also hide ordinary words. */
const MIN_SECRET_LENGTH = 8;

const knownSecrets = new Set<string>();

/** Makes `hideSecrets` hide this value too, for the rest of the process. */
export function rememberSecret(value: string | undefined): void {
  if (value !== undefined && value.length >= MIN_SECRET_LENGTH) {
    knownSecrets.add(value);
  }
}

/** Hides credentials, so that the text is safe for a log, a comment or a record. */
export function hideSecrets(text: string): string {
  let hidden = text;
  for (const secret of knownSecrets) {
    hidden = hidden.replaceAll(secret, "***");
  }
  return maskSecrets(hidden).masked.replaceAll(LOGGED_SECRET, "***");
}
