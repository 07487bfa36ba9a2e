"""Checks that a running server's model is worth talking to under its default settings.

It sends 16 everyday prompts at three seeds each, and counts the replies that end by themselves. It
then sends the tool example of docs/tools.md at ten seeds, and answers each call. The replies go to
stdout, to be read, and the counts to stderr. It exits with 1 unless every count is full.
"""

import argparse
import itertools
import json
import os
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Json = dict[str, Any]

PROMPTS = (
    "Hi!",
    "What can you help me with?",
    "What is the capital of Australia?",
    "Why is the sky blue?",
    "Tell me a joke.",
    "Write a haiku about autumn.",
    "Write a short poem about my cat.",
    "Give me five names for a bakery.",
    "How do I make pancakes?",
    "Write an email to my boss asking for Friday off.",
    "Translate into French: Where is the train station?",
    "What is 15% of 80?",
    "Write a Python function that checks whether a string is a palindrome.",
    "How do I undo my last git commit?",
    "What should I see on a weekend in Rome?",
    "I can't sleep. Any tips?",
)
PROMPT_SEEDS = (1, 2, 3)
TOOL_SEEDS = range(1, 11)
# None of the prompts needs this many tokens, so a reply that reaches it is taken not to end.
MAX_TOKENS = 1024

WEATHER_QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]


def chat(url: str, messages: list[Json], seed: int, **fields: Any) -> Json:
    """Returns the reply's only choice."""
    body = {"messages": messages, "seed": seed, "max_tokens": MAX_TOKENS, **fields}
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("SPILLWAY_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    data = json.dumps(body).encode()
    request = urllib.request.Request(f"{url}/v1/chat/completions", data, headers)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request) as response:
        choice: Json = json.load(response)["choices"][0]
    return choice


def show(question: str, seed: int, choice: Json) -> None:
    message = choice["message"]
    calls = "".join(json.dumps(call["function"]) for call in message.get("tool_calls") or [])
    heading = f"=== {question} (seed {seed}, {choice['finish_reason']})"
    print(f"{heading}\n{message['content'] or ''}{calls}\n\n", end="", flush=True)


def ends(url: str, prompt: str, seed: int) -> bool:
    choice = chat(url, [{"role": "user", "content": prompt}], seed)
    show(prompt, seed, choice)
    return choice["finish_reason"] == "stop" and bool(choice["message"]["content"])


def asks_for_paris(call: Json) -> bool:
    try:
        return "Paris" in json.loads(call["function"]["arguments"])["city"]
    except (ValueError, KeyError, TypeError):
        return False


def use_tool(url: str, seed: int) -> tuple[bool, bool]:
    """Returns whether the model made the call, and whether it then reported the result."""
    choice = chat(url, [WEATHER_QUESTION], seed, tools=TOOLS)
    show(WEATHER_QUESTION["content"], seed, choice)
    calls = choice["message"].get("tool_calls") or []
    if len(calls) != 1 or not asks_for_paris(calls[0]):
        return False, False
    result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": '{"celsius": 17}'}
    choice = chat(url, [WEATHER_QUESTION, choice["message"], result], seed, tools=TOOLS)
    show("After the tool's result", seed, choice)
    return True, choice["finish_reason"] == "stop" and "17" in (choice["message"]["content"] or "")


def report(what: str, outcomes: list[bool]) -> bool:
    print(f"{sum(outcomes)} of {len(outcomes)} {what}", file=sys.stderr)
    return all(outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
    url = parser.parse_args().url.rstrip("/").removesuffix("/v1")
    cases = list(itertools.product(PROMPTS, PROMPT_SEEDS))
    try:
        with ThreadPoolExecutor(len(cases)) as clients:
            ended = list(clients.map(lambda case: ends(url, *case), cases))
            passed = report("replies ended by themselves", ended)
            uses = list(clients.map(lambda seed: use_tool(url, seed), TOOL_SEEDS))
    except urllib.error.HTTPError as error:
        sys.exit(f"{url} answered {error.code}: {error.read(300).decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"no answer from {url} ({error}); start the server, or check --url")
    passed &= report("requests with a tool made the call", [called for called, _ in uses])
    passed &= report("then gave the tool's result", [answered for _, answered in uses])
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
