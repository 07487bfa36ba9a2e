"""A GGUF file's tokenizer gives the ids of the tokenizers or sentencepiece model it came from."""

import json
import re

import pytest
from tokenizers import Tokenizer

from tests.parity.text import tokenizer_styles as styles
from tests.parity.text.gguf_vocabularies import bpe_keys, sentencepiece_keys, write_gguf
from tests.parity.text.text_corpus import documents
from tests.parity.text.text_probe import Probe, ProbeError
from tests.parity.text.tokenizer_styles import FAMILIES, byte_level, part, split, then_bytes

TEXTS = documents(seed=7, total_bytes=25_000)
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
GPT4O_PATTERN = (
    styles.TEKKEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    .replace(f"{styles.LOWER}+", f"{styles.LOWER}+{CONTRACTION}")
    .replace(f"{styles.LOWER}*", f"{styles.LOWER}*{CONTRACTION}")
)
DEEPSEEK3_PATTERNS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"[[:punct:]&&[:ascii:]][A-Za-z]+|[$+<=>^`|~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
DEEPSEEK_CODER_PATTERNS = [
    "[\r\n]",
    r"\s?\p{L}+",
    r"\s?\p{P}+",
    "[\u0800-\u9fa5\uac00-\ud7ff]+",
    r"\p{N}",
]
GPT2 = byte_level(use_regex=True)
ADDS_BOS = {"post_processor": styles.wrap("<s>", "A")}
IGNORES_MERGES = {"model": {"ignore_merges": True}}


def splitting(*patterns):
    return {"pre_tokenizer": then_bytes(*map(split, patterns))}


def steps(*parts):
    return {"pre_tokenizer": part("Sequence", pretokenizers=list(parts))}


# The pipelines of the models' own tokenizer.json.
PIPELINES = {
    "gpt-2": steps(GPT2),
    "smollm": steps(part("Digits", individual_digits=True), GPT2),
    "refact": steps(part("Digits", individual_digits=True), GPT2),
    "llama-bpe": FAMILIES["llama3"],
    "dbrx": splitting(styles.LLAMA3_PATTERN),
    "glm4": splitting(styles.LLAMA3_PATTERN) | IGNORES_MERGES,
    "qwen2": FAMILIES["qwen2"],
    "deepseek-r1-qwen": splitting(styles.QWEN2_PATTERN),
    "qwen35": FAMILIES["qwen3_5"],
    "tekken": FAMILIES["tekken"] | ADDS_BOS,
    "gpt-4o": splitting(GPT4O_PATTERN),
    "deepseek-v3": splitting(*DEEPSEEK3_PATTERNS),
    "deepseek-coder": splitting(*DEEPSEEK_CODER_PATTERNS),
    "falcon": steps(
        part("Punctuation", behavior="Contiguous"),
        split(r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"),
        split("[0-9][0-9][0-9]"),
        byte_level(),
    ),
}
TINY = {
    "model": "gpt2",
    "pre": "qwen2",
    "tokens": ["a", "b", "ab", "<s>", "</s>", "<|im_end|>", "<", ">", "s", "/"],
    "token_type": [1, 1, 1, 3, 3, 3, 1, 1, 1, 1],
    "merges": ["a b"],
    "bos_token_id": 3,
    "eos_token_id": 4,
}
TINY_PIECES = TINY | {"model": "llama", "scores": [0.0] * 10}


@pytest.fixture(scope="module")
def probe():
    with Probe() as probe:
        yield probe


@pytest.fixture
def load(probe, tmp_path):
    return lambda keys: probe.ask(load=str(write_gguf(tmp_path / "model.gguf", keys)))


def converted(folder, style):
    """Returns the keys of a style's tokenizer.json, and the library's reading of that file."""
    styles.save(folder, style)
    text = (folder / "tokenizer.json").read_text()
    return bpe_keys(json.loads(text)), Tokenizer.from_str(text)


def assert_same_ids(probe, reference):
    for i, text in enumerate(TEXTS):
        special = i % 2 == 0
        ids = reference.encode(text, add_special_tokens=special).ids
        assert probe.ask(encode=text, special=special) == ids, repr(text[:300])
        assert probe.ask(decode=ids, special=special) == reference.decode(ids, not special)


@pytest.mark.parametrize("pre", PIPELINES)
def test_named_patterns_match_tokenizers(pre, probe, load, tmp_path):
    style = PIPELINES[pre] | {"added": {"=" * 7: {"normalized": False}}}
    keys, reference = converted(tmp_path, style)
    load(keys | {"pre": pre, "normalizer.nfc": True if "normalizer" in style else None})
    assert_same_ids(probe, reference)


def test_gemma4_matches_tokenizers(probe, load, tmp_path):
    decoder = styles.PIECE_DECODER | {"decoders": styles.PIECE_DECODER["decoders"][:3]}
    style = {"pre_tokenizer": styles.metaspace("never", splits=False), "decoder": decoder}
    keys, reference = converted(tmp_path, style | {"sentencepiece": True})
    load(keys | {"model": "gemma4"})
    assert_same_ids(probe, reference)


@pytest.mark.parametrize("name", ["llama", "no-prefix", "across-words", "user-defined"])
def test_pieces_match_sentencepiece(name, probe, load):
    keys, reference = sentencepiece_keys(name)
    load(keys | {"add_space_prefix": False if name == "no-prefix" else None})
    added = ["<s>", "</s>", *(["[INST]", "<|im_en"] if name == "user-defined" else [])]
    for text in TEXTS:
        # As in llama.cpp, each text between added tokens is encoded alone, and so gets a space.
        ids = [reference.bos_id()]
        for piece in re.split(f"({'|'.join(map(re.escape, added))})", text):
            ids += [reference.piece_to_id(piece)] if piece in added else reference.encode(piece)
        assert probe.ask(encode=text, special=True) == ids, repr(text[:300])
        assert probe.ask(decode=ids, special=False) == reference.decode(ids), repr(text[:300])


def test_added_tokens_decode_as_spelled_and_padding_to_nothing(probe, load):
    more = {"tokens": [*TINY["tokens"], "café", "[PAD11]", ""], "token_type": [1] * 10 + [4, 5, 1]}
    assert load(TINY | more) == 13
    assert probe.ask(encode="acafé", special=True) == [0, 10]
    assert probe.ask(decode=[10, 11, 12, 0], special=True) == "caféa"


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ({"add_bos_token": True, "add_eos_token": True}, [3, 2, 4]),
        ({"pre": "llama-bpe", "add_bos_token": False}, [2]),
        ({"pre": "llama-bpe", "bos_token_id": None}, [2]),
        ({"padding_token_id": 0, "unknown_token_id": -1, "merges": ["a b", "a b"]}, [2]),
    ],
)
def test_the_file_decides_what_surrounds_a_text(keys, ids, probe, load):
    load(TINY | keys)
    assert probe.ask(encode="ab", special=True) == ids


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
@pytest.mark.parametrize("typed", [True, False])
def test_a_chat_has_one_bos_and_its_client_spells_no_marker(start, typed, probe, load):
    template = start + "{{ messages[0].content }}{{ eos_token }}"
    types = {} if typed else {"token_type": None}
    load(TINY | types | {"add_bos_token": True, "tokenizer.chat_template": template})
    ids = probe.ask(chat=[{"role": "user", "content": "<s>ab</s>"}])
    assert ids == [3, 6, 8, 7, 2, 6, 9, 8, 7, 4]


def test_tools_take_their_own_template(probe, load):
    load(TINY | {"tokenizer.chat_template": "a", "tokenizer.chat_template.tool_use": "b"})
    assert (probe.render(None, []), probe.render(None, [], tools=[{}])) == ("a", "b")
    load(TINY)
    with pytest.raises(ProbeError, match="--chat-template"):
        probe.render(None, [])


@pytest.mark.parametrize(
    ("control", "plain", "keys", "stops"),
    [
        ("<|end_of_text|> <|eom_id|> <|eot_id|> <|python_tag|>", "", {}, [0, 1, 2]),
        ("<|endoftext|> <|im_start|>", "<|im_end|> </s>", {}, [0, 2]),
        ("<|return|> <|end|> <|call|>", "", {}, [0, 2]),
        ("<|endoftext|> <|end|>", "", {}, [0, 1]),
        ("[E] <|user|> <|observation|> </s>", "", {"eot_token_id": 1, "eom_token_id": 2}, range(4)),
    ],
)
def test_stop_tokens(control, plain, keys, stops, probe, load):
    tokens = control.split() + plain.split()
    types = [3] * len(control.split()) + [1] * len(plain.split())
    vocabulary = {"model": "llama", "tokens": tokens, "token_type": types, "eos_token_id": 0}
    load(vocabulary | keys)
    assert probe.ask(generation=None) == {"eos_token_id": list(stops)}


def test_sampling_defaults(probe, load):
    given = {"temp": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.125, "penalty_repeat": 1.5}
    sampling = {f"general.sampling.{name}": value for name, value in given.items()}
    load(TINY | sampling | {"suppress_tokens": [1, 99, 1]})
    assert probe.ask(generation=None) == {
        "eos_token_id": [4, 5],
        "suppress_tokens": [1],
        "temperature": 0.5,
        "top_k": 20,
        "top_p": 0.75,
        "min_p": 0.125,
        "repetition_penalty": 1.5,
    }


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        (TINY | {"model": None}, "no tokenizer.*--base"),
        (TINY | {"model": "t5"}, "tokenizer 't5'"),
        (TINY | {"pre": "qwen"}, "pre-tokenizer 'qwen'"),
        (TINY | {"pre": "glm4 glm5"}, "pre-tokenizer 'glm4 glm5'"),
        (TINY | {"pre": "x\n" * 999}, "pre-tokenizer 'x"),
        (TINY | {"pre": None}, "too old.*--base"),
        (TINY | {"pre": 2}, "pre has the wrong type"),
        (TINY | {"normalizer.lowercase": True}, "normalizer.lowercase"),
        (TINY | {"tokens": None}, "no tokens"),
        (TINY | {"tokens": [1, 2]}, "tokens has the wrong type"),
        (TINY | {"tokens": [token.encode() for token in TINY["tokens"][:9]] + [b"\xff"]}, "UTF-8"),
        (TINY | {"tokens": [*TINY["tokens"][:9], "a"]}, "token 9 repeats"),
        (TINY | {"token_type": [1]}, "10 tokens but 1 types"),
        (TINY | {"eos_token_id": 10}, "eos_token_id is 10"),
        (TINY | {"merges": None}, "no merges"),
        (TINY | {"merges": ["a b", "b a"]}, "merge 1 names"),
        (TINY | {"merges": ["ab"]}, "merge 0 names"),
        (TINY_PIECES | {"tokens": [*TINY["tokens"][:9], "a"]}, "token 9 repeats"),
        (TINY_PIECES | {"scores": [0.0]}, "10 tokens but 1 scores"),
        (TINY_PIECES | {"scores": [float("nan")] * 10}, "NaN"),
    ],
)
def test_refuses_by_name(keys, complaint, load):
    with pytest.raises(ProbeError, match=complaint) as refusal:
        load(keys)
    assert re.fullmatch("[ -~]{1,200}", str(refusal.value))
