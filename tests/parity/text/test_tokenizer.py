"""The tokenizer gives the same ids and text as the `tokenizers` library."""

import itertools
import random
import re

import pytest
from tokenizers import Tokenizer, models

from tests.parity.text.text_corpus import documents, long_words
from tests.parity.text.text_probe import Probe, tokenizer_folder
from tests.parity.text.tokenizer_styles import (
    FAMILIES,
    LLAMA2_NORMALIZER,
    byte_level,
    metaspace,
    part,
    save,
    split,
    then_bytes,
    wrap,
)
from tests.support.server import BASE_MODEL, CHAT_MODEL

BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
ADDED = {
    "capital": {"lstrip": True, "normalized": False},
    "France": {"rstrip": True, "normalized": False},
    "Paris.": {"lstrip": True, "rstrip": True, "normalized": True},
    "Par": {"normalized": True},
    "x_1": {"single_word": True, "normalized": False},
    "it": {"single_word": True, "normalized": True},
    "<|im": {"normalized": False},
    "👍": {"normalized": False},
}
COMPONENTS = {
    **{
        name: {"normalizer": part(name)}
        for name in ["NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"]
    },
    "Strip": {"normalizer": part("Strip", strip_left=True, strip_right=True)},
    "Replace": {"normalizer": part("Replace", pattern={"Regex": r"\s{2,}|\d"}, content="#")},
    **{
        f"Split-{behavior}-{invert}": {
            "pre_tokenizer": then_bytes(split(r"[\s.]|ab", behavior, invert))
        }
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    "Split-empty-matches": {"pre_tokenizer": then_bytes(split(r"\d*|(?=e)"))},
    "Split-words": {"pre_tokenizer": then_bytes(split(r"\w+|[^\w\s]+"))},
    "Digits": {"pre_tokenizer": then_bytes(part("Digits", individual_digits=False))},
    "Punctuation": {"pre_tokenizer": then_bytes(part("Punctuation", behavior="Contiguous"))},
    "WhitespaceSplit": {"pre_tokenizer": then_bytes(part("WhitespaceSplit"))},
    "prefix-space": {"pre_tokenizer": byte_level(add_prefix_space=True, use_regex=True)},
    **{
        f"Metaspace-{scheme}": {"sentencepiece": True, "pre_tokenizer": metaspace(scheme, True)}
        for scheme in ["always", "first", "never"]
    },
    "Metaspace-decoder": FAMILIES["mistral"] | {"decoder": metaspace("never", True)},
    "no-decoder": {"decoder": None},
    "fused-unknowns": FAMILIES["mistral"] | {"model": {"byte_fallback": False}},
    "unknowns": FAMILIES["mistral"] | {"model": {"byte_fallback": False, "fuse_unk": False}},
    "template": {"post_processor": wrap("<s>", "[INST]", "A", "</s>")},
    "added": FAMILIES["qwen2"] | {"added": ADDED},
    "added-Metaspace": FAMILIES["mistral"] | {"added": ADDED},
    "added-Prepend": {"sentencepiece": True, "normalizer": LLAMA2_NORMALIZER, "added": ADDED},
}


def assert_same(folder, texts):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    with Probe(folder) as probe:
        for special in (False, True):
            half = texts[special::2]
            encodings = reference.encode_batch_fast(half, add_special_tokens=special)
            for i, (text, encoding) in enumerate(zip(half, encodings, strict=True)):
                same_ids = probe.ask(encode=text, special=special) == encoding.ids
                assert same_ids, repr(text[:300])
                skip = i % 2 == 0
                decoded = reference.decode(encoding.ids, skip_special_tokens=skip)
                same_text = probe.ask(decode=encoding.ids, special=not skip) == decoded
                assert same_text, repr(text[:300])


@pytest.fixture(scope="module")
def corpus():
    return documents(seed=2, total_bytes=800_000)


@pytest.mark.parametrize("model", [BASE_MODEL, CHAT_MODEL])
def test_real_tokenizers(model, corpus):
    assert_same(tokenizer_folder(model), corpus)


@pytest.mark.parametrize("family", FAMILIES)
def test_families(family, corpus, tmp_path):
    save(tmp_path, FAMILIES[family])
    assert_same(tmp_path, corpus)


@pytest.mark.parametrize("name", COMPONENTS)
def test_components(name, tmp_path):
    save(tmp_path, COMPONENTS[name])
    assert_same(tmp_path, documents(seed=3, total_bytes=80_000))


@pytest.mark.parametrize("family", ["llama3", "qwen3_5", "tekken"])
def test_long_runs_do_not_exhaust_the_pattern(family, tmp_path):
    save(tmp_path, FAMILIES[family])
    with Probe(tmp_path) as probe:
        for unit in [" ", "A", "a", "\n", "\u3000", "中", "!"]:
            text = unit * (1_000_000 // len(unit.encode())) + "x"
            same = probe.ask(decode=probe.ask(encode=text, special=False), special=True) == text
            assert same, repr(unit)


@pytest.mark.parametrize("name", [*FAMILIES, "fused-unknowns"])
def test_words_that_are_merged_in_windows(name, tmp_path):
    save(tmp_path, (FAMILIES | COMPONENTS)[name])
    assert_same(tmp_path, long_words(seed=5))


def test_a_merge_may_depend_on_the_far_end_of_a_word(tmp_path):
    """Each pair outranks the one before it, so the word's last letter decides all its tokens."""
    letters = [chr(0x4E00 + i) for i in range(6000)]
    merges = list(itertools.pairwise(letters))[::-1]
    vocab = {token: i for i, token in enumerate(letters + [a + b for a, b in merges])}
    Tokenizer(models.BPE(vocab, merges)).save(str(tmp_path / "tokenizer.json"))
    assert_same(tmp_path, ["".join(letters[:count]) for count in (6000, 5999, 4001, 4000)])


@pytest.mark.parametrize("model", [BASE_MODEL, CHAT_MODEL])
def test_every_token_decodes_alike_in_a_random_order(model):
    folder = tokenizer_folder(model)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    rng = random.Random(4)
    # The first few hundred ids are single bytes, which make broken characters.
    ids = [*range(reference.get_vocab_size() + 50), *rng.choices(range(300), k=100_000)]
    rng.shuffle(ids)
    with Probe(folder) as probe:
        same = probe.ask(decode=ids, special=True) == reference.decode(ids, False)
        assert same


def test_broken_fallback_bytes_spare_their_neighbours(tmp_path):
    """The library replaces a whole run of bytes if any is bad, which a stream could not do."""
    save(tmp_path, FAMILIES["llama2"])
    reference = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    ids = [reference.token_to_id(f"<0x{byte:02X}>") for byte in "中😀".encode()[:-1]]
    assert re.fullmatch("\ufffd+", reference.decode(ids))
    with Probe(tmp_path) as probe:
        assert probe.ask(decode=ids, special=True) == "中\ufffd"
