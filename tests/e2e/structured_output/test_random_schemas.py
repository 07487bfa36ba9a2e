"""Random schemas, validated by jsonschema. SCHEMA_SEEDS=0:50 runs fifty seeds in place of one.

A model to which all tokens are equally likely shows that every finished answer is valid. A scripted
model then tries valid and invalid values, and the valid ones must come through unchanged.
"""

import json
import os
import random
import re

import jsonschema
import pytest
from safetensors.numpy import load_file, save_file

from tests.support.random_schemas import FORMATS, KEYS, LETTERS, SchemaGenerator
from tests.support.scripted_model import STYLES, calls_text, pieces_of, write_scripted_model
from tests.support.scripted_styles import chat_template
from tests.support.server import Server

SEEDS = range(*map(int, os.environ.get("SCHEMA_SEEDS", "0:1").split(":")))
# The answer is the JSON itself, or the arguments of a call in one of these styles.
FORMS = ["answer", "hermes", "qwen-xml"]
VALIDATOR = jsonschema.Draft202012Validator
# Tokens that cross from one part of a grammar to the next, as real tokenizers' do.
CLOSERS = ['"', '",', '", "', '"}', '"]', '":', '": "', "}", "]", "},", ",", "\n</parameter>\n"]
PIECES = [
    *CLOSERS,
    *['{"', '{"a', '["', '"a"', ',"a":', '1,"a', 'a":1,"a"', "ab", "x1", "é", "日", "\\n", '\\"'],
    *["\\u00", "\\u00e9", "\\u0061", "\\ud83d", "e-", "0.", "00", "null", "true", " \n", "None"],
    *["<parameter=", "<parameter=a", "</parameter>", ">\n", ">\n<p", "</function>", "\n</"],
]


def draw(seed, number, form, explicit):
    generator = SchemaGenerator(seed * 1000 + number, explicit)
    return generator, generator.document(None if form == "answer" else "object")


def errors_in(value, schema):
    validator = VALIDATOR(schema, format_checker=VALIDATOR.FORMAT_CHECKER)
    return [error.message for error in validator.iter_errors(value)]


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
    return dict(pairs)


def ask(server, form, schema, text, **fields):
    """The values of the choices that came to their end, or the message of a refusal."""
    if form == "answer":
        fields["guided_json"] = schema
    else:
        function = {"name": "f", "parameters": schema, "strict": True}
        fields["tools"] = [{"type": "function", "function": function}]
        fields |= {"tool_choice": "required", "parallel_tool_calls": False}
    fields["messages"] = [{"role": "user", "content": text}]
    status, body = server.request("/v1/chat/completions", fields)
    if status == 400:
        return json.loads(body)["error"]["message"]
    assert status == 200, body
    ended = [c["message"] for c in json.loads(body)["choices"] if c["finish_reason"] != "length"]
    texts = [
        m["content"] if form == "answer" else m["tool_calls"][0]["function"]["arguments"]
        for m in ended
    ]
    return [json.loads(text, object_pairs_hook=without_repeats) for text in texts]


def write_model(folder, form, script, cues=None):
    style = "hermes" if form == "answer" else form
    # Schemas would only make the prompts long.
    template = chat_template(style).replace("tools | tojson", "tools[0].function.description")
    return write_scripted_model(folder, script, cues=cues, style=style, template=template)


@pytest.fixture(scope="module", params=FORMS)
def uniform_model(request, tmp_path_factory):
    """A model to which all tokens are equally likely, and a bias with which its answers end."""
    folder = write_model(tmp_path_factory.mktemp("uniform_model"), request.param, PIECES)
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"][:] = 0
    save_file(weights, folder / "model.safetensors")
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    first = len(vocabulary) - len(PIECES)
    bias = {first + index: 3 if piece in CLOSERS else 2 for index, piece in enumerate(PIECES)}
    bias |= {ord(letter): 2 for letter in "".join(KEYS + LETTERS) if letter.isascii()}
    bias |= {ord(space): -2 for space in " \t\r"}
    with Server(folder, "--threads", 1) as server:
        yield request.param, server, bias


def test_the_validator_knows_every_format():
    assert set(FORMATS) <= set(VALIDATOR.FORMAT_CHECKER.checkers)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_finished_answer_is_valid(uniform_model, seed):
    form, server, bias = uniform_model
    validated = 0
    for number in range(60):
        _, schema = draw(seed, number, form, explicit=number % 3 == 0)
        values = ask(server, form, schema, "Go.", n=4, seed=seed, max_tokens=200, logit_bias=bias)
        if isinstance(values, str):
            assert re.search("value satisfies|'oneOf'|cannot express", values), f"{values} {schema}"
            continue
        for value in values:
            assert not errors_in(value, schema), f"{value!r} {schema}"
        validated += len(values)
    assert validated > 40


@pytest.mark.parametrize("name", [*FORMATS, "hostname"])
def test_every_string_of_a_format_is_valid(uniform_model, name):
    form, server, bias = uniform_model
    schema = {"properties": {"a": {"format": name}}, "required": ["a"]}
    fields = {"n": min(4 * len(SEEDS), 128), "seed": 1, "max_tokens": 300, "logit_bias": bias}
    values = ask(server, form, schema, "Go.", **fields)
    assert values
    for value in values:
        assert not errors_in(value, schema), value


def spelled(form, value, style):
    if form != "answer":
        return calls_text(form, ("f", value))
    layouts = [{}, {"ensure_ascii": False}, {"indent": 1}, {"separators": (",", ":")}]
    return json.dumps(value, **style.choice(layouts))


def is_bare_text_clear(value):
    """In XML a string has no quotes, so some read as other values."""
    texts = [text for text in value.values() if isinstance(text, str)]
    return not any(text.strip().startswith(("1", "{")) for text in texts)


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else []:
        yield from objects_in(item)


def has_no_fixed_order(value, schema):
    """An answer's required properties follow the schema, and those of a listed object too."""
    required = set()
    for part in objects_in(schema):
        required.update(part.get("required", []))
        for listed in objects_in([part.get("const"), part.get("enum")]):
            required.update(listed)
    return all(len(required & set(part)) < 2 for part in objects_in(value))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_valid_value_can_be_written(tmp_path, form, seed):
    """A model tries to write each value, valid or not."""
    cases, cues, style = [], {}, random.Random(seed)
    for number in range(50):
        generator, schema = draw(seed, number, form, explicit=True)
        guesses = [generator.value(schema, schema) for _ in range(20)]
        if form != "answer":
            guesses = [value for value in guesses if isinstance(value, dict)]
        if form == "answer":
            guesses = [value for value in guesses if has_no_fixed_order(value, schema)]
        if form == "qwen-xml":
            guesses = list(filter(is_bare_text_clear, guesses))
        guesses.sort(key=lambda value: (not errors_in(value, schema), len(str(value))))
        for value in guesses[:1] + guesses[-1:] + guesses[-4:-3]:
            cue = f"Case {len(cases)}."
            cases.append((cue, schema, value))
            cues[cue] = spelled(form, value, style)

    written = 0
    markers = STYLES["hermes"].markers
    while cases:
        batch, pieces = [], 0
        while cases and pieces < 1500:
            batch.append(cases.pop())
            pieces += 1 + len(pieces_of(cues[batch[-1][0]], markers))
        write_model(tmp_path, form, "", {cue: cues[cue] for cue, _, _ in batch})
        with Server(tmp_path, "--threads", 1) as server:
            for cue, schema, value in batch:
                most = len(pieces_of(cues[cue], markers)) + 1
                values = ask(server, form, schema, cue, temperature=0, max_tokens=most)
                if isinstance(values, str) and re.search("overlap|cannot express", values):
                    continue
                # Validators differ too much on what fails a format.
                is_clear = "oneOf" not in str(schema) or "format" not in str(schema)
                if is_clear and not errors_in(value, schema):
                    assert values == [value], f"{cues[cue]} {schema}"
                    written += 1
                elif not isinstance(values, str):
                    assert not any(errors_in(value, schema) for value in values), (
                        f"{values} {schema}"
                    )
    assert written > 20
