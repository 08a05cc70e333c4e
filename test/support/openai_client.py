"""Calls a model with OpenAI's Python client, and prints what came back."""

import json
import sys

from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel

SEA = "Tell me about the sea."

key, base_url, model, scenario = sys.argv[1:]
client = OpenAI(base_url=base_url, api_key=key)
greedy = {"model": model, "temperature": 0}


class Lamp(BaseModel):
    on: bool


def chat() -> dict[str, object]:
    messages = [{"role": "user", "content": SEA}]
    request = {**greedy, "messages": messages, "max_completion_tokens": 6}
    whole = client.chat.completions.create(**request)
    chunks = client.chat.completions.create(**request, stream=True)
    return {
        "models": [one.id for one in client.models.list()],
        "whole": whole.choices[0].message.content,
        "pieces": [chunk.choices[0].delta.content for chunk in chunks],
    }


def app() -> dict[str, object]:
    completions = client.chat.completions
    question = {"role": "user", "content": "Switch the lamp on."}
    parsed = completions.parse(**greedy, messages=[question], response_format=Lamp)
    called = completions.parse(
        **greedy,
        messages=[question],
        tools=[pydantic_function_tool(Lamp, name="lamp")],
        tool_choice={"type": "function", "function": {"name": "lamp"}},
    )
    turn = called.choices[0].message
    call = turn.tool_calls[0]
    result = {"role": "tool", "tool_call_id": call.id, "content": "The lamp is on."}
    after = completions.create(**greedy, messages=[question, turn, result], max_completion_tokens=6)
    request = {**greedy, "input": SEA, "max_output_tokens": 6}
    with client.responses.stream(**request) as events:
        pieces = [one.delta for one in events if one.type == "response.output_text.delta"]
    return {
        "parsed": parsed.choices[0].message.parsed.model_dump(),
        "call": [call.function.name, call.function.parsed_arguments.model_dump()],
        "after": after.choices[0].message.content,
        "whole": client.responses.create(**request).output_text,
        "streamed": "".join(pieces),
    }


print(json.dumps({"chat": chat, "app": app}[scenario]()))
