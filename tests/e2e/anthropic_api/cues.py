"""What the scripted model of these tests says, and how it is asked."""

from tests.support.scripted_model import AFTER_RESULT, calls_text

NAME, KEY, PAGE, MAX_CONTEXT = "local", "sesame", "https://app.example", 2048
GREETING, THOUGHT, FORECAST = "Grüß dich, Welt. Bye.", "They want the weather.", "It rains."
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Gives the weather.", "input_schema": CITY}
CITIES = [{"city": "Oslo"}, {"city": "Tromsø"}]
CALLS = calls_text("hermes", *(("weather", city) for city in CITIES))
CUES = {
    "Think.": f"<think>\n{THOUGHT}\n</think>\n\nOne moment.\n{CALLS}",
    "Call.": CALLS,
    "Interleave.": [
        '<tool_call>{"name": "weather", "arguments": {"city": ',
        '"Oslo"}}</tool_call>So',
    ],
    "Slip.": '<tool_call>{"name": "weather", "arguments": {"city": Oslo}}</tool_call>',
    "In JSON.": '{"city": "Oslo"}',
    "It is, in short,": " raining.",
    AFTER_RESULT: FORECAST,
}


def user(content):
    return {"role": "user", "content": content}


def text(words):
    return {"type": "text", "text": words}


def asking(*messages, **fields):
    """A request's fields. A string is a user's message."""
    messages = [user(each) if isinstance(each, str) else each for each in messages]
    return {"model": NAME, "max_tokens": 200, "messages": messages} | fields
