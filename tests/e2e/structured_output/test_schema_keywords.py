"""What schemas let through and what they stop, with a model that tries to write a given text."""

import datetime
import decimal
import json
import re
from typing import Literal

import jsonschema
import pydantic
import pytest

from tests.support.scripted_model import STYLES, calls_text, write_scripted_model
from tests.support.server import Server

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}
ESCAPED = [r'"say \"hi\"\nbye"', r'"C:\\Users"', r'"caf\u00e9 \ud83d\ude00\/"']


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def optional(**properties):
    return {"type": "object", "properties": properties}


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    age: int = 0


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    age: float = 0


class Owner(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    site: pydantic.HttpUrl | None = None
    rent: decimal.Decimal = pydantic.Field(0, max_digits=5, decimal_places=2)
    wait: datetime.timedelta | None = None
    rule: re.Pattern | None = None


# zod states a format twice, and gives every integer bounds.
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)[\w'+.-]*[\w+-]@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$"
ZOD_INTEGER = WHOLE | {"minimum": 1 - 2**53, "maximum": 2**53 - 1}

# A schema, texts that satisfy it, and texts that must not get through.
CASES = {
    "escapes with a least length": (TEXT | {"minLength": 1}, ESCAPED, ['""', r'"\ud83d"']),
    "escapes with a most length": (TEXT | {"maxLength": 12}, ESCAPED, [r'"123456789012\n"']),
    "an escape is one character": (
        TEXT | {"minLength": 2, "maxLength": 2},
        [r'"\n\ud83d\ude00"'],
        [r'"\n"', r'"\ud83d\ude00"'],
    ),
    "escapes in a pattern": (TEXT | {"pattern": '^"\\S+"\n?$'}, [r'"\"a\\b\"\n"'], [r'"\"\t\""']),
    "a pattern without anchors": (TEXT | {"pattern": r"\d\d"}, ['"a 12 b"'], ['"a 1 2"']),
    "anchors in branches": (TEXT | {"pattern": "^a|b$"}, ['"ax"', '"xb"'], ['"xa"']),
    "classes beyond ASCII": (
        TEXT | {"pattern": r"^\W\D$"},
        ['"€é"'],
        ['"éa"', '"-٣"', '"1a"', '"_a"'],
    ),
    "a key that fails a pattern": (
        {"patternProperties": {r"^x\W$": WHOLE}, "additionalProperties": TEXT},
        ['{"x1": "a", "x_": "b", "x-": 1}'],
        ['{"x-": "a"}'],
    ),
    "a compound pattern with a length": (
        TEXT | {"pattern": "^[a-z]+(-[a-z]+)*$", "maxLength": 5},
        ['"ab-cd"'],
        ['"ab-cde"'],
    ),
    "lookaheads": (
        TEXT | {"pattern": r"^(?!^[-+.]*$)[+-]?(\d{0,3}|(?=.{1,6}$)\d*\.\d{0,2})$"},
        ['"-12.5"'],
        ['"-."', '"1234.56"'],
    ),
    "a pattern that must be guessed": (
        TEXT | {"pattern": "a.{20}$"},
        [f'"ba{"a" * 10}{"é" * 10}"'],
        [f'"ab{"a" * 20}"'],
    ),
    "a tiny range": (
        record(eps={"type": "number", "minimum": 1e-8, "maximum": 1e-7}),
        ['{"eps":5e-8}', '{"eps": 1e-07}', '{"eps": 0.00000001}', '{"eps": 25E-9}'],
        ['{"eps":}', '{"eps": 1.1e-7}', '{"eps": 0}'],
    ),
    "a huge range": (
        {"type": "number", "minimum": 1e30, "maximum": 1e300},
        ["2.5e+100"],
        ["1e29", "1e301"],
    ),
    "bounds after rounding": (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5},
        ["1e-300", "0.4999999"],
        ["1e-999", "-0.0", "0.49999999999999999999"],
    ),
    "64 bits": (
        {"prefixItems": [{"const": 2**64 - 1}, WHOLE | {"minimum": 2**64 - 2}]},
        [f"[{2**64 - 1}, {2**64 - 2}]"],
        [f"[{2**64}]", f"[{2**64 - 1}, {2**64 - 3}]"],
    ),
    "multiples in a wide range": (ZOD_INTEGER | {"multipleOf": 7}, ["-700000007"], ["700000008"]),
    "a format with a length": (
        TEXT | {"format": "email", "maxLength": 8},
        ['"ab@cd.ef"'],
        ['"abc@de.fg"'],
    ),
    "a format with a pattern": (
        TEXT | {"format": "date", "pattern": "^2023"},
        ['"2023-02-28"'],
        ['"2023-02-29"', '"2024-02-28"'],
    ),
    "a host": (TEXT | {"format": "hostname"}, ['"a-b.org"'], ['"a-.org"', f'"{"a" * 64}"']),
    "enum with a pattern": ({"enum": ["ab", "cd"], "pattern": "^c"}, ['"cd"'], ['"ab"']),
    "enum with other keywords": (
        {"enum": [4, 5, [1], [1, 2], {"a": 1, "b": 2}, {}], "multipleOf": 2}
        | {"minItems": 2, "required": ["a"]},
        ["4", "[1, 2]", '{"b": 2, "a": 1}'],
        ["5", "[1]", "{}"],
    ),
    "const with enum": ({"const": 1, "enum": [1.0, 2]}, ["1"], ["2"]),
    "oneOf of required": (
        optional(a=WHOLE, b=WHOLE) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        ['{"a": 1}', '{"b": 1}'],
        ['{"a": 1, "b": 1}', "{}"],
    ),
    "oneOf of numbers": ({"oneOf": [WHOLE, {"type": "number"}]}, ["1.5"], ["1", "1.0", "1e2"]),
    "oneOf of arrays": (
        {"type": "array", "oneOf": [{"items": TEXT}, {"items": WHOLE}]},
        ['["a", "b"]', "[1]"],
        ["[]"],
    ),
    "minProperties": (
        {"type": "object", "minProperties": 2},
        ['{"a": 1, "ab": {"a": 1, "ab": 2}}'],
        ['{"a": 1, "a": 2}', r'{"é": 1, "\u00e9": 2}'],
    ),
    "a listed key under a pattern": (
        optional(x1=WHOLE) | {"patternProperties": {"^x": {"minimum": 5}}},
        ['{"x2": 6.5, "x1": 5}'],
        ['{"x1": 4}', '{"x1": 5, "x1": 6.5}', '{"x1": 6.5}'],
    ),
    "a listed key under propertyNames": (
        optional(a=WHOLE, bb=WHOLE) | {"propertyNames": {"maxLength": 1}},
        ['{"a": 1}'],
        ['{"bb": 1}'],
    ),
    "allOf across keywords": (
        {"allOf": [{"prefixItems": [WHOLE]}, {"items": {"maximum": 3}}]},
        ["[3, 2.5]"],
        ["[4]"],
    ),
    "unevaluated": (
        {"allOf": [optional(a=WHOLE)], "unevaluatedProperties": TEXT},
        ['{"b": "x", "a": 1}'],
        ['{"b": 1}'],
    ),
    "$ref under an $id": (
        record(a={"$id": "urn:inner", "$defs": {"x": WHOLE}, "items": {"$ref": "#/$defs/x"}})
        | {"$defs": {"x": TEXT}},
        ['{"a": [1]}'],
        ['{"a": ["x"]}'],
    ),
    "optional properties anywhere": (
        optional(offset=WHOLE, limit=WHOLE, path=TEXT) | {"required": ["path", "offset"]},
        ['{"limit": 1, "offset": 2, "path": "a"}', '{"offset": 2, "path": "a", "limit": 1}'],
        ['{"limit": 1, "path": "a"}', '{"offset": 1, "path": "a", "path": "b"}'],
    ),
    "any order among many": (
        optional(**{f"k{number}": {"const": number} for number in range(40)}),
        [json.dumps({f"k{number}": number for number in reversed(range(40))})],
        [],
    ),
    "required properties as the schema lists them": (
        {"allOf": [record(why=TEXT, how=record(z=WHOLE, a=WHOLE)), record(answer=WHOLE)]},
        ['{"why": "x", "how": {"z": 1, "a": 2}, "answer": 3}'],
        ['{"answer": 3, "why": "x", "how": {"z": 1, "a": 2}}'],
    ),
    "pydantic": (
        Owner.model_json_schema(),
        [
            '{"site": "https://a.org/b?c=%20", "pet": {"kind": "dog", "age": 1}, "rent": "1.25"}',
            r'{"pet": {"kind": "cat"}, "wait": "PT1H5S", "rule": "^[a-z]+\\d{2}$"}',
        ],
        ['{"pet": {"age": 1}}'],
    ),
    "zod": (
        {
            "oneOf": [
                record(to=TEXT | {"format": "email", "pattern": ZOD_EMAIL}, by={"const": "mail"}),
                record(to=ZOD_INTEGER, by={"const": "phone"}),
            ]
        },
        ['{"to": "a.b@c.org", "by": "mail"}', '{"to": 5, "by": "phone"}'],
        ['{"to": "a#b@c.org", "by": "mail"}', '{"to": 5, "by": "mail"}'],
    ),
}
TEXTS = list(dict.fromkeys(text for _, good, bad in CASES.values() for text in good + bad))


def cue_of(text):
    return f"Text {TEXTS.index(text)}."


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    write_scripted_model(folder, "", cues={cue_of(text): text for text in TEXTS})
    with Server(folder, "--threads", 1) as server:
        yield server


def chat(server, text, **fields):
    body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 200}
    return server.call("/v1/chat/completions", body | fields)["choices"][0]


@pytest.mark.parametrize("name", CASES)
def test_a_schema_passes_valid_texts_and_no_others(writer, name):
    schema, good, bad = CASES[name]
    for text in good + bad:
        choice = chat(writer, cue_of(text), guided_json=schema)
        answer, finished = choice["message"]["content"], choice["finish_reason"] == "stop"
        assert (finished and answer == text) == (text in good), answer
        if finished:
            checker = jsonschema.FormatChecker()
            jsonschema.validate(json.loads(answer), schema, format_checker=checker)


def test_a_pattern_for_a_local_time_holds_in_place_of_its_format(writer):
    schema = TEXT | {"format": "time", "pattern": "^[01][0-9]:[0-5][0-9]$"}
    choice = chat(writer, "Go.", guided_json=schema)
    assert re.fullmatch(schema["pattern"], json.loads(choice["message"]["content"]))


def test_a_stop_string_does_not_break_json(writer):
    choice = chat(writer, cue_of("[1, 2]"), guided_json={"type": "array"}, stop=[","])
    assert (choice["message"]["content"], choice["finish_reason"]) == ("[1, 2]", "stop")


def test_a_token_is_not_banned_for_holding_one_that_is(tmp_path):
    write_scripted_model(tmp_path, ["[nu", "ll]"], cues={"Other.": ["l]"]})
    with Server(tmp_path, "--threads", 1) as server:
        choice = chat(server, "Go.", guided_json={"items": {"type": "null"}}, max_tokens=2)
    assert choice["message"]["content"] == "[null]"


def test_a_model_cannot_make_up_keys_for_ever_while_a_required_one_is_missing(tmp_path):
    write_scripted_model(tmp_path, json.dumps({f"k{number}": 1 for number in range(20)}))
    with Server(tmp_path, "--threads", 1) as server:
        choice = chat(server, "Go.", guided_json={"required": ["wanted"]}, max_tokens=60)
    assert re.findall(r'"(\w+)"', choice["message"]["content"])[7:9] == ["k7", "wanted"]


@pytest.mark.parametrize("style", STYLES)
def test_a_required_call_has_its_arguments_in_any_order_and_once(tmp_path, style):
    note = 'say "hi"\n</b> {"a": 1, "a": 2}'
    arguments = {"limit": 5, "note": note, "more": {"b": 1, "a": 2}, "offset": 10}
    parameters = optional(
        offset=WHOLE, limit=WHOLE, note=TEXT | {"maxLength": 99}, more=record(a=WHOLE, b=WHOLE)
    )
    twice = calls_text(style, ("read", {"limit": 5, "LIMIT": 6})).replace("LIMIT", "limit")
    script = calls_text(style, ("read", arguments), ("read", {"limit": 1}))
    write_scripted_model(tmp_path, script, cues={"Twice.": twice}, style=style)
    tools = [{"type": "function", "function": {"name": "read", "parameters": parameters}}]
    with Server(tmp_path, "--threads", 1) as server:
        choice, repeating = (
            chat(server, text, tools=tools, tool_choice="required") for text in ["Go.", "Twice."]
        )
    calls = choice["message"]["tool_calls"]
    assert [json.loads(call["function"]["arguments"]) for call in calls] == [
        arguments,
        {"limit": 1},
    ]
    repeated = repeating["message"]["tool_calls"][0]["function"]["arguments"]
    assert len(re.findall(r'"limit"\s*:', repeated)) == 1


def test_a_tool_that_is_not_strict_loses_only_the_keyword_that_cannot_be_enforced(tmp_path):
    parameters = record(size={"enum": [1]}, more={"type": "dict", "const": 2}) | {"maxItems": "x"}
    write_scripted_model(tmp_path, calls_text("hermes", ("f", {"size": 9})))
    tools = [
        {"type": "function", "function": {"name": "f", "parameters": parameters}},
        {"type": "function", "function": {"name": "g", "parameters": record(a={"enum": []})}},
    ]
    with Server(tmp_path, "--threads", 1) as server:
        choice = chat(server, "Go.", tools=tools, tool_choice="required", parallel_tool_calls=False)
    (call,) = choice["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"size": 1, "more": 2}
