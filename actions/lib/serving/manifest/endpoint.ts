import * as z from "zod";

/** A running server, and how to talk to it. */
export const endpointSchema = z.object({
  /** Without /v1. */
  url: z.string(),
  engine: z.enum(["vllm", "transformers"]),
  /** The name that requests must carry, where the server wants one. */
  model: z.string().optional(),
});

export type Endpoint = z.infer<typeof endpointSchema>;
