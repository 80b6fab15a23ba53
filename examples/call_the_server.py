"""Ask a running `throw serve`. Run: python call_the_server.py [URL]"""

import os
import sys

from openai import OpenAI

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8400/v1"
client = OpenAI(base_url=url, api_key=os.environ.get("THROW_API_KEY", "none"))
messages = [{"role": "user", "content": "Tom has 3 apples and buys 4 more. How many has he now?"}]

reply = client.chat.completions.create(model="throw", messages=messages)
print(f"Answer: {reply.throw['answer']} (trust: {reply.throw['trust']})")

for chunk in client.chat.completions.create(model="throw", messages=messages, stream=True):
    delta = chunk.choices[0].delta
    print(getattr(delta, "reasoning_content", ""), delta.content, sep="", end="", flush=True)
