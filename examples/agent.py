"""An agent with two tools, on a model of 350 million parameters. Every call that it makes is well formed.

python examples/agent.py ["Your question"]
"""

import json
import sys
from typing import Literal

from nobody_sampler import Chat, build_sampler

MODEL = "ibm-granite/granite-4.0-350m"
QUESTION = "What is the weather in Oslo, and what time is it in Lima?"
MOST_TURNS = 5

City = Literal["Oslo", "Lima", "Osaka"]


def get_weather(city: City) -> dict:
    """Get the current weather in a city."""
    return {"city": city, "celsius": {"Oslo": -3, "Lima": 24, "Osaka": 9}[city]}


def get_time(city: City) -> dict:
    """Get the current time in a city."""
    return {"city": city, "time": {"Oslo": "15:20", "Lima": "09:20", "Osaka": "23:20"}[city]}


TOOLS = {tool.__name__: tool for tool in (get_weather, get_time)}


def run(call):
    """The message that answers a call."""
    result = TOOLS[call.name](**call.parsed())
    print(f"{call.name}({call.arguments}) -> {result}")
    return {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}


def main(prompt=QUESTION):
    print(f"Asking {MODEL} (700 MB to download, once):\n{prompt}", file=sys.stderr)
    chat = Chat.from_path(MODEL, sampler=build_sampler().max_tokens(200).greedy())
    for turn in range(1, MOST_TURNS + 1):
        reply = chat.ask(prompt, tools=TOOLS.values(), tool_choice="auto" if turn < MOST_TURNS else "none")
        for piece in reply:
            print(piece, end="", flush=True)
        if reply.text:
            print()
        if not reply.tool_calls:
            break
        prompt = [run(call) for call in reply.tool_calls]


if __name__ == "__main__":
    main(*sys.argv[1:2])
