// Has a service make one tool call, as an app would force it.

import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { type PostOptions, postJson } from "#base/io/json-post.ts";
import { orElse } from "#base/tolerate.ts";
import { MEASURED_TOKENS, type Profile } from "../replies/profile.ts";
import { APIS, withDefaults } from "../replies/request.ts";

const NAME = "report";
const argumentsSchema = z.strictObject({ ready: z.boolean() });

/** The engine enforces the schema, so any model can satisfy it in a few tokens. */
const REQUEST = {
  messages: [{ role: "user", content: `Call ${NAME} with ready set to true.` }],
  tools: [
    {
      type: "function",
      function: {
        name: NAME,
        strict: true,
        parameters: z.toJSONSchema(argumentsSchema),
      },
    },
  ],
  tool_choice: { type: "function", function: { name: NAME } },
  temperature: 0,
};

const answerSchema = z.object({
  choices: z.tuple([
    z.object({
      message: z.object({
        tool_calls: z
          .array(
            z.object({
              function: z.object({ name: z.string(), arguments: z.string() }),
            }),
          )
          .nullish(),
      }),
    }),
  ]),
});

/** Why the service made no valid call. Undefined if it made one. */
export function toolCallFailure(
  profile: Profile,
  options: PostOptions,
): Promise<string | undefined> {
  const call = async (): Promise<string | undefined> => {
    const generation_params = {
      ...profile.generation_params,
      max_output_tokens: MEASURED_TOKENS.timed,
    };
    const { choices } = await postJson(
      {
        url: profile.endpoint.url + APIS.chat.path,
        body: withDefaults({ ...profile, generation_params }, "chat", REQUEST),
        schema: answerSchema,
        subject: "The model",
        fix: "",
      },
      options,
    );
    const made = choices[0].message.tool_calls?.[0]?.function;
    return made?.name === NAME && parseJson(made.arguments, argumentsSchema)
      ? undefined
      : `The reply has no valid call of ${NAME}.`;
  };
  return orElse(options.signal, call, (cause) => cause.trim());
}
