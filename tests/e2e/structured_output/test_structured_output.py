"""Structured output from a random model, which will write anything that a grammar allows."""

import datetime
import decimal
import enum
import json
import re
import uuid
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

MESSAGES = [{"role": "user", "content": "Go."}]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.fixture(scope="module")
def closing(tiny_server):
    """A bias without which a random model would hardly ever end a string."""
    return {str(tiny_server.tokenize(text)[0]): bias for text, bias in [('"', 5), ("}", 2)]}


def chat(server, **fields):
    body = {"messages": MESSAGES, "n": 6, "seed": 1, "temperature": 1, "max_tokens": 1500}
    return server.call("/v1/chat/completions", body | fields)["choices"]


def answers(server, **fields):
    choices = chat(server, **fields)
    assert {choice["finish_reason"] for choice in choices} == {"stop"}, choices
    return [choice["message"]["content"] for choice in choices]


TEXT = {"type": "string"}
SMALL = {"type": "integer", "minimum": 0, "maximum": 9}
SCHEMAS = {
    "scalars": record(a=TEXT, b={"type": "boolean"}, c={"type": ["null", "integer"]}),
    "lengths": {"type": "array", "items": TEXT | {"minLength": 2, "maxLength": 5}, "maxItems": 3},
    "bounds": record(
        a={"type": "integer", "exclusiveMinimum": -3.5, "exclusiveMaximum": 2},
        b={"type": "number", "minimum": 0.25, "exclusiveMaximum": 0.5},
        c={"type": "integer", "minimum": 7, "maximum": 90, "multipleOf": 7},
        d={"type": "number", "minimum": -1.7e308, "maximum": -2},
    ),
    "patterns": record(
        a=TEXT | {"pattern": "^[^a]{3}$"},
        b=TEXT | {"pattern": "^(é|日本)[^é]$"},
        c=TEXT | {"pattern": r"^\w+$", "minLength": 2, "maxLength": 3},
        d=TEXT | {"pattern": "^id-"},
    ),
    "formats": record(**{name: TEXT | {"format": name} for name in ["uuid", "ipv4", "date"]}),
    "enums": record(
        a={"type": "string", "enum": ['q"\\/\n', "é", 3]}, b={"const": {"x": [1.5, None]}}
    ),
    "siblings": {
        "$defs": {"a b/c": SMALL},
        **record(
            a={"$ref": "#/$defs/a%20b~1c", "minimum": 8},
            b={"type": "integer", "anyOf": [{"enum": [1, "x"]}, {"minimum": 5, "maximum": 6}]},
        ),
    },
    "allOf": {"allOf": [record(a=SMALL), record(a={"minimum": 9}, b=SMALL)]},
    "unlisted": {"type": "object", "required": ["a"], "additionalProperties": SMALL},
    "tuples": {"prefixItems": [SMALL, {"type": "null"}], "minItems": 3, "maxItems": 3},
    "keys": {
        "type": "object",
        "patternProperties": {"^x[0-9]$": SMALL},
        "minProperties": 1,
        "maxProperties": 2,
    },
    "recursion": record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    "keywords as names": record(type=SMALL, required=SMALL, enum=SMALL, allOf=SMALL),
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_answers_satisfy_the_schema(tiny_server, closing, name):
    schema = SCHEMAS[name]
    for text in answers(tiny_server, response_format=schema_format(schema), logit_bias=closing):
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())


def test_json_mode_gives_an_object(tiny_server, closing):
    for text in answers(tiny_server, response_format={"type": "json_object"}, logit_bias=closing):
        assert isinstance(json.loads(text), dict)


@pytest.mark.parametrize(
    "response_format",
    [{"type": "json_object"}, schema_format(record(a={"type": "array", "items": SMALL}))],
)
def test_a_model_cannot_loop_on_white_space(tiny_server, closing, response_format):
    bias = closing | {str(tiny_server.tokenize("\n")[0]): 100}
    for text in answers(tiny_server, response_format=response_format, logit_bias=bias, n=2):
        assert max(map(len, re.findall("\n+", text))) == 24
        json.loads(text)


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    color: Color = pydantic.Field(description="Beside a $ref.")


class Home(pydantic.BaseModel):
    id: uuid.UUID
    name: str | None = pydantic.Field(max_length=6)
    pets: list[Cat | Dog] = pydantic.Field(min_length=1, max_length=2)
    best: Cat | Dog = pydantic.Field(discriminator="kind")
    rent: decimal.Decimal = pydantic.Field(gt=0, lt=100)
    opens: datetime.time
    built: datetime.datetime
    place: tuple[bool, Color]


def test_openai_python_parses_the_answer(tiny_server):
    with openai.OpenAI(base_url=f"{tiny_server.url}/v1", api_key="none") as client:
        reply = client.chat.completions.parse(
            model="any", messages=MESSAGES, response_format=Home, n=4, seed=1, max_tokens=2000
        )
    assert [type(choice.message.parsed) for choice in reply.choices] == [Home] * 4


@pytest.mark.parametrize(
    "pattern",
    [
        r"\d{3}-[A-F]{2,4}",
        r"^(yes|no)$|^maybe\.$",
        r".{4}",
        r"(?i)ok{,2}(?P<sign>[+\]-])é😀{a}",
        r"[^\x00-\x7f]{3}",
        r"<\|im_start\|>x<\|im_end\|>",
        "()",
    ],
)
def test_answers_match_the_pattern(tiny_server, pattern):
    for text in answers(tiny_server, structured_outputs={"regex": pattern}):
        assert re.fullmatch(pattern, text, re.ASCII)


def test_each_choice_can_be_drawn_and_nothing_else(tiny_server):
    choices = ["a", 'b"\\', "c\nd", "é.*"]
    assert set(answers(tiny_server, guided_choice=choices, n=48)) == set(choices)


def test_batched_completions_stream_what_they_would_return(tiny_server):
    body = {
        "prompt": ["a", "b c"],
        "n": 2,
        "seed": 3,
        "guided_regex": "[a-f ]{9}",
        "max_tokens": 20,
    }
    whole = [choice["text"] for choice in tiny_server.call("/v1/completions", body)["choices"]]
    streamed, reasons = [""] * 4, []
    for chunk in tiny_server.stream("/v1/completions", body):
        for choice in chunk["choices"]:
            streamed[choice["index"]] += choice["text"]
            reasons += filter(None, [choice["finish_reason"]])
    assert all(re.fullmatch("[a-f ]{9}", text) for text in whole + streamed)
    assert reasons == ["stop"] * 4


@pytest.mark.parametrize(
    ("pattern", "finish"), [(r"\d{3}", "stop"), (r"\d{4}", "length"), (r"\d{3,4}", "length")]
)
def test_a_format_may_end_on_the_last_token_allowed(tiny_server, pattern, finish):
    body = {"prompt": "a", "n": 3, "guided_regex": pattern, "max_tokens": 3}
    whole = tiny_server.call("/v1/completions", body)["choices"]
    assert [(len(choice["text"]), choice["finish_reason"]) for choice in whole] == [(3, finish)] * 3
    pieces = [c for chunk in tiny_server.stream("/v1/completions", body) for c in chunk["choices"]]
    assert [piece["finish_reason"] for piece in pieces if piece["finish_reason"]] == [finish] * 3


def test_log_probabilities_are_the_models_own(tiny_server):
    fields = {"prompt": "a", "max_tokens": 1, "logprobs": 3}
    free = tiny_server.complete(**fields)["logprobs"]
    guided = tiny_server.complete(**fields, guided_choice=["7"])["logprobs"]
    assert guided["tokens"] == ["7"]
    assert guided["token_logprobs"][0] < free["token_logprobs"][0]
    assert free["top_logprobs"][0].keys() <= guided["top_logprobs"][0].keys()


def test_no_setting_leads_out_of_the_grammar(tiny_server):
    end, letter, seven = (tiny_server.tokenize(text)[0] for text in ["<|im_end|>", "z", "7"])
    eager = {"guided_regex": "[0-9]{2,6}", "logit_bias": {str(end): 100, str(letter): 100}}

    def lengths(**fields):
        texts = answers(tiny_server, **eager | fields)
        assert all(text.isdigit() for text in texts)
        return set(map(len, texts))

    assert lengths() == {2}
    assert lengths(min_tokens=4) == {4}
    assert lengths(min_tokens=50) == {6}
    assert lengths(ignore_eos=True) == {6}
    assert lengths(stop_token_ids=[seven], logit_bias={str(seven): 100}) == {2}


def nested(depth, wrap, core):
    return core if depth == 0 else wrap(nested(depth - 1, wrap, core))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("guided_json", {"type": "array", "uniqueItems": True}, "'uniqueItems'"),
        ("guided_json", record(a={"not": {"type": "null"}}), "'not'"),
        ("guided_json", {"type": "number", "multipleOf": 0.3}, "'multipleOf'"),
        ("guided_json", {"type": "secret\n"}, "unknown type 'secret?'"),
        ("guided_json", {"properties": []}, "'properties' is not an object"),
        ("guided_json", {"$ref": "other.json"}, "not a path within it"),
        ("guided_json", {"$ref": "#"}, "only to itself"),
        ("guided_json", record(a={"$ref": "#"}), "no finite value"),
        ("guided_json", record(a=SMALL | {"minimum": 10}), "no value satisfies"),
        ("guided_json", record(a={"format": "uuid", "maxLength": 9} | TEXT), "'maxLength'"),
        ("guided_json", TEXT | {"pattern": "^(ab){99999}$"}, "'pattern'"),
        ("guided_json", {"const": 2**64 + 1}, "'const'"),
        ("guided_json", {"oneOf": [{"items": SMALL}, {"items": {"minimum": 5}}]}, "'oneOf'"),
        ("guided_json", {"anyOf": [True] * 40000}, "expands"),
        ("guided_json", json.dumps(nested(70, lambda s: {"items": s}, {})), "deeper than 64"),
        ("guided_json", {"description": "x" * 2**20}, "at most 1048576"),
        ("guided_regex", "(secret", "unclosed '('"),
        ("guided_regex", "[z-a]secret", "cannot be enforced"),
        ("guided_regex", "(?=secret)", "lookahead"),
        ("guided_regex", r"(a)\1", r"\1"),
        ("guided_regex", "a$b", "'$' in the middle"),
        ("guided_regex", "(a{200}b){200}", "inside another"),
        ("guided_regex", "a{999999999999}", "at most 100000"),
        ("guided_regex", "(" * 40 + ")" * 40, "deeper than 32"),
        ("guided_regex", r"[^\s\S]", "admits no text"),
        ("guided_choice", [str(i) for i in range(16385)], "1 to 16384"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_format_is_refused_by_name_before_any_stream(tiny_server, field, value, cause):
    error = tiny_server.refusal("/v1/completions", {"prompt": "a", "stream": True, field: value})
    assert error["param"] == field
    assert cause in error["message"]
    assert len(error["message"]) < 200
    assert "secret" not in tiny_server.log()


def test_a_real_model_answers_in_the_schema(chat_server):
    schema = record(city=TEXT, is_capital={"type": "boolean"})
    question = [{"role": "user", "content": "Name the capital of France, as JSON."}]
    (text,) = answers(
        chat_server, messages=question, response_format=schema_format(schema), n=1, temperature=0
    )
    assert json.loads(text)["city"] == "Paris"
