import * as z from "zod";

/** A running server, and how to talk to it. */
export const endpointSchema = z.object({
  /** The base URL, without /v1. */
  url: z.string(),
  engine: z.enum(["vllm", "transformers"]),
  /** The model name to send in requests, if the server requires one. */
  model: z.string().optional(),
});

export type Endpoint = z.infer<typeof endpointSchema>;

/** A URL as an OpenAI client takes it, without its /v1 and any trailing slash. */
export function baseUrlOf(url: string): string {
  return url.replace(/(\/v1)?\/*$/, "");
}
