"""Lists, chats and streams with OpenAI's Python client, and prints what came back."""

import json
import sys

from openai import OpenAI

base_url, key, model = sys.argv[1:]
client = OpenAI(base_url=base_url, api_key=key, max_retries=0)
request = {
    "model": model,
    "messages": [{"role": "user", "content": "Tell me about the sea."}],
    "temperature": 0,
    "max_completion_tokens": 6,
}
whole = client.chat.completions.create(**request)
chunks = client.chat.completions.create(**request, stream=True)
result = {
    "models": [one.id for one in client.models.list()],
    "whole": whole.choices[0].message.content,
    "pieces": [chunk.choices[0].delta.content for chunk in chunks],
}
print(json.dumps(result))
