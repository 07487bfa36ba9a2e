"""A scripted model that thinks, answers and calls tools, for tests of the wire formats."""

from contextlib import contextmanager

from tests.support.openai_client import openai_client
from tests.support.scripted_model import AFTER_RESULT, calls_text, write_scripted_model
from tests.support.scripted_styles import chat_template
from tests.support.server import Server

THOUGHT = "Let me see."
GREETING = 'Hello, "wörld".'
FORECAST = '{"city": "Oslo", "rain": true}'
WEATHER = {
    "name": "get_weather",
    "description": "The weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}
TIME = {"name": "get_time", "parameters": {"type": "object", "properties": {}}}
CALLS = [("get_weather", {"city": "Oslo"}), ("get_time", {})]
# A request fails unless the template sees the messages that its `expected` variable holds.
_CHECK = """{% if expected is defined and messages != expected %}
{{ raise_exception(messages | tojson) }}{% endif %}"""


@contextmanager
def weather_server(folder):
    """Yields the server and a client. The model greets, unless the prompt holds a cue."""
    thinking = f"<think>\n{THOUGHT}\n</think>\n\n"
    cues = {
        "Think.": thinking + GREETING,
        "Call.": thinking + calls_text("hermes", *CALLS),
        "Forecast.": FORECAST,
        AFTER_RESULT: "It rains.",
    }
    template = _CHECK + chat_template("hermes", "model")
    model = write_scripted_model(folder, GREETING, cues=cues, template=template)
    with Server(model, "--threads", 1) as server, openai_client(server) as client:
        yield server, client
