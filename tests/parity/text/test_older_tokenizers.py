"""Folders without tokenizer.json give the same ids as sentencepiece and transformers."""

import json

import pytest
import sentencepiece
from transformers import AutoTokenizer

from tests.parity.text.sentencepiece_models import LLAMA_CLASS, SIZE, TRAININGS, trained
from tests.parity.text.text_corpus import documents, long_words
from tests.parity.text.text_probe import Probe, ProbeError
from tests.parity.text.tokenizer_styles import FAMILIES, byte_level_model, save

TEXTS = documents(seed=5, total_bytes=60_000) + long_words(seed=6)


def write(folder, **files):
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))


def write_merges(folder, line_end="\n"):
    model = byte_level_model()
    merges = [" ".join(pair) for pair in model["merges"]]
    (folder / "merges.txt").write_bytes(line_end.join(["#version: 0.2", *merges, ""]).encode())
    write(folder, vocab=model["vocab"])
    return len(model["vocab"])


def assert_as_transformers(folder, **arguments):
    reference = AutoTokenizer.from_pretrained(folder, **arguments)
    with Probe(folder) as probe:
        for i, text in enumerate(TEXTS):
            special = i % 2 == 0
            ids = reference.encode(text, add_special_tokens=special)
            assert probe.ask(encode=text, special=special) == ids, repr(text[:300])
            decoded = reference.decode(ids, skip_special_tokens=i % 3 == 0)
            assert probe.ask(decode=ids, special=i % 3 != 0) == decoded, repr(text[:300])


@pytest.mark.parametrize("name", [*TRAININGS][:6])
def test_pieces_alone_match_sentencepiece(name, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(trained(name))
    reference = sentencepiece.SentencePieceProcessor(model_proto=trained(name))
    with Probe(tmp_path) as probe:
        for document in TEXTS:
            # transformers, unlike sentencepiece, reads these, and adds no space to a leading one.
            text = document.replace("<s>", "").replace("</s>", "").replace("▁", "").lstrip(" ")
            ids = reference.encode(text, add_bos=True)
            assert probe.ask(encode=text, special=True) == ids, repr(text[:300])
            if reference.unk_id() not in ids:
                assert probe.ask(decode=ids, special=False) == reference.decode(ids)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("llama", {}),
        ("llama", {"legacy": True}),
        ("llama", {"legacy": False, "add_bos_token": False, "add_eos_token": True}),
        ("llama", {"add_prefix_space": False}),
        ("llama", {"added_tokens_decoder": {str(SIZE): {"content": "[INST]", "rstrip": True}}}),
        ("user-defined", {}),
    ],
)
def test_pieces_match_transformers(name, config, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(trained(name))
    write(tmp_path, tokenizer_config=LLAMA_CLASS | config)
    assert_as_transformers(tmp_path)


def test_pieces_with_a_list_of_added_tokens(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(trained("llama"))
    write(
        tmp_path,
        tokenizer_config=LLAMA_CLASS | {"additional_special_tokens": ["<|im_start|>"]},
        added_tokens={"<|im_start|>": SIZE, "of France": SIZE + 1, "[INST]": SIZE + 2},
        special_tokens_map={"pad_token": "[INST]"},
    )
    assert_as_transformers(tmp_path)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("gpt2", {}),
        ("gptj", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
        ("gpt2", {"add_bos_token": True}),
        ("qwen2", {}),
        ("qwen2", {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_start|>"}),
        ("qwen3_5", {}),
        ("qwen3_5", {"tokenizer_class": "Qwen3_5Tokenizer"}),
        ("qwen3_5_moe", {"tokenizer_class": "Qwen2Tokenizer"}),
    ],
)
def test_merges_match_transformers(family, config, tmp_path):
    size = write_merges(tmp_path, "\r\n" if config else "\n")
    write(
        tmp_path,
        config={"model_type": family},
        tokenizer_config=config,
        added_tokens={
            "The capital of France is Paris": size,
            "parseHTTPResponse(self, x_1)": size + 1,
        },
    )
    files = {"vocab": str(tmp_path / "vocab.json"), "merges": str(tmp_path / "merges.txt")}
    # Qwen3_5Tokenizer does not look for these files by itself.
    assert_as_transformers(tmp_path, **(files if family.startswith("qwen3_5") else {}))


@pytest.mark.parametrize("family", ["qwen2", "qwen3_5_moe"])
def test_the_model_decides_between_qwens_patterns(family, tmp_path):
    """Saving a Qwen3.5 tokenizer through the class that it names leaves Qwen2's pattern."""
    save(tmp_path, FAMILIES["qwen2"])
    named = {"tokenizer_class": "Qwen2Tokenizer"}
    write(tmp_path, config={"model_type": family}, tokenizer_config=named)
    assert_as_transformers(tmp_path)


def test_a_nested_config_names_the_special_tokens(tmp_path):
    save(tmp_path, FAMILIES["qwen3_5"])
    write(tmp_path, config={"text_config": {"bos_token_id": 1, "eos_token_id": 2}})
    with Probe(tmp_path) as probe:
        assert probe.render("{{ bos_token }}{{ eos_token }}", []) == "<s></s>"


def test_blank_special_tokens_take_their_defaults(tmp_path):
    """The earliest conversions of Llama name no special token, and have no limit on length."""
    (tmp_path / "tokenizer.model").write_bytes(trained("llama"))
    blank = {"bos_token": "", "eos_token": "", "model_max_length": float("inf")}
    write(tmp_path, tokenizer_config=blank)
    with Probe(tmp_path) as probe:
        assert probe.ask(encode="", special=True) == [1]
        assert probe.render("{{ bos_token }}{{ eos_token }}", []) == "<s></s>"


def refusal(folder):
    with Probe() as probe, pytest.raises(ProbeError) as error:
        probe.ask(load=str(folder))
    return str(error.value)


def test_bad_piece_files_are_named(tmp_path):
    file, whole = tmp_path / "tokenizer.model", trained("llama")
    for size in [*range(40), len(whole) // 2, len(whole) - 1]:
        file.write_bytes(whole[:size])
        assert "tokenizer.model is cut" in refusal(tmp_path)
    file.write_bytes(trained("characters"))
    assert "not a BPE or unigram model" in refusal(tmp_path)
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(tmp_path)


def test_bad_merges_are_named(tmp_path):
    write_merges(tmp_path)
    file = tmp_path / "merges.txt"
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines, "no such"]))
    assert "of merges.txt names a token outside" in refusal(tmp_path)
    file.write_text("\n".join(lines[:-500]))
    assert "merges.txt has too few merges" in refusal(tmp_path)
    file.unlink()
    assert "merges.txt does not exist" in refusal(tmp_path)
    write(tmp_path, tokenizer_config={"tokenizer_class": "CLIPTokenizer"})
    assert "not CLIPTokenizer" in refusal(tmp_path)
