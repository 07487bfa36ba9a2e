"""`suffix` gives the prompts that code models were trained on."""

import io
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from gguf import TokenType
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests.parity.text.sentencepiece_models import LLAMA
from tests.support.gguf_files import tiny_llama
from tests.support.grpc_client import connect, fails_with, pb
from tests.support.scripted_model import write_scripted_model
from tests.support.server import Server

# The markers in the order in which they come, with P and S for the texts, and a token that ends.
LAYOUTS = {
    "qwen": ("<|fim_prefix|> P <|fim_suffix|> S <|fim_middle|>", "<|file_sep|>"),
    "starcoder": ("<fim_prefix> P <fim_suffix> S <fim_middle>", "<|endoftext|>"),
    "santacoder": ("<fim-prefix> P <fim-suffix> S <fim-middle>", "<fim-pad>"),
    "deepseek": ("<｜fim▁begin｜> P <｜fim▁hole｜> S <｜fim▁end｜>", "<|EOT|>"),
    "seed": ("<[fim-suffix]> S <[fim-prefix]> P <[fim-middle]>", "<[fim-prefix]>"),
    "code-llama": ("▁<PRE> P ▁<SUF> S ▁<MID>", "▁<EOT>"),
    "codestral": ("[SUFFIX] S [PREFIX] P", "[SUFFIX]"),
}
SENTENCEPIECE = ["code-llama", "codestral"]


def markers_of(name):
    layout, end = LAYOUTS[name]
    return sorted({*layout.split(), end} - {"P", "S"})


def texts_of(name):
    forged = "".join(markers_of(name))
    return [("def f(x):\n    ", "\n    return y"), ("", "the end"), ("  a", " b"), (forged, forged)]


def laid_out(name, marker_id, prefix, suffix):
    parts = {"P": prefix, "S": suffix}
    items = LAYOUTS[name][0].split()
    return [i for item in items for i in (parts[item] if item in parts else [marker_id(item)])]


def prompt_ids(server, prefix, suffix, **fields):
    return server.call("/tokenize", {"prompt": prefix, "suffix": suffix, **fields})["tokens"]


def assert_ends_at(server, token):
    biased = {"prompt": "a", "logit_bias": {token: 100}, "max_tokens": 2}
    choice = server.complete(suffix="b", **biased)
    assert (choice["text"], choice["finish_reason"]) == ("", "stop")
    assert server.complete(**biased)["finish_reason"] == "length"


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name not in SENTENCEPIECE])
def test_byte_level_models(name, tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "m", ignore=shutil.ignore_patterns("tok*"))
    scripted = write_scripted_model(tmp_path / "scripted", "")
    tokenizer = tokenizers.Tokenizer.from_file(str(scripted / "tokenizer.json"))
    tokenizer.add_tokens(markers_of(name))  # as in Qwen's tokenizer, they are not special
    tokenizer.save(str(folder / "tokenizer.json"))
    with Server(folder, "--threads", 1) as server:
        for prefix, suffix in texts_of(name):
            expected = laid_out(name, tokenizer.token_to_id, prefix.encode(), suffix.encode())
            assert prompt_ids(server, prefix, suffix) == expected
        assert_ends_at(server, tokenizer.token_to_id(LAYOUTS[name][1]))
        with connect(server) as stub:
            request = pb.TokenizeRequest(prompt="a", suffix="b")
            assert stub.Tokenize(request).token_ids == prompt_ids(server, "a", "b")
            request = pb.GenerateRequest(prompt_tokens={"ids": [97, 98]}, suffix="c")
            request.stopping.max_tokens = 1
            assert stub.Generate(request).usage.prompt_tokens == 6


@pytest.mark.parametrize("name", SENTENCEPIECE)
def test_sentencepiece_models(name, tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "m", ignore=shutil.ignore_patterns("tok*"))
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(Path(__file__).read_text().splitlines()),
        model_writer=trained,
        vocab_size=900,
        hard_vocab_limit=False,
        control_symbols=markers_of(name),
        minloglevel=2,
        **LLAMA,
    )
    (folder / "tokenizer.model").write_bytes(trained.getvalue())
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    pieces = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    spaceless = ModelProto.FromString(trained.getvalue())
    spaceless.normalizer_spec.add_dummy_prefix = False
    exact = sentencepiece.SentencePieceProcessor(model_proto=spaceless.SerializeToString())

    with Server(folder, "--threads", 1) as server:
        for prefix, suffix in texts_of(name):
            ids = laid_out(name, pieces.piece_to_id, pieces.encode(prefix), exact.encode(suffix))
            assert prompt_ids(server, prefix, suffix) == [pieces.bos_id(), *ids]
            assert prompt_ids(server, prefix, suffix, add_special_tokens=False) == ids
        assert_ends_at(server, pieces.piece_to_id(LAYOUTS[name][1]))

        # A text that is continued keeps the space that the start of a text would lose.
        spaced = {"logit_bias": {pieces.piece_to_id("▁"): 100}, "max_tokens": 2}
        assert server.complete(prompt="", suffix="b", **spaced)["text"] == "  "
        for start, rest in [("a", "  "), ("", " ")]:
            messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": start}]
            body = {"messages": messages, "continue_final_message": True} | spaced
            reply = server.call("/v1/chat/completions", body)
            assert reply["choices"][0]["message"]["content"] == rest


@pytest.mark.parametrize(
    "keys", [("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle")]
)
def test_a_gguf_file_may_name_tokens_of_any_spelling(keys, tmp_path):
    model = tiny_llama()
    for token, key in enumerate([*keys, "fim_sep"], start=260):
        model.other_keys[f"tokenizer.ggml.{key}_token_id"] = token
        model.other_keys["tokenizer.ggml.token_type"][token] = int(TokenType.USER_DEFINED)
    with Server(*model.write(tmp_path / "model.gguf"), "--threads", 1) as server:
        assert prompt_ids(server, "ab", "!") == [260, 256, 261, 0, 262]
        assert_ends_at(server, 263)
        body = {"prompt": "a", "suffix": "b"}
        assert server.refusal("/v1/completions", body | {"echo": True})["param"] == "echo"
        for length in (300, 30_000):
            error = server.refusal("/v1/completions", body | {"suffix": "b" * length})
            assert error["code"] == "context_length_exceeded"
        error = server.refusal("/v1/completions", {"prompt": ["a"] * 256, "suffix": "b" * 5000})
        assert error["param"] == "suffix" and "send fewer prompts" in error["message"]


def test_a_model_without_the_tokens_says_so(tiny_server):
    error = tiny_server.refusal("/v1/completions", {"prompt": "a", "suffix": "b"})
    assert error["message"].startswith("suffix needs a model with fill-in-the-middle tokens")
    with connect(tiny_server) as stub, fails_with("INVALID_ARGUMENT", "fill-in-the-middle"):
        stub.Generate(pb.GenerateRequest(prompt="a", suffix="b"))
    assert prompt_ids(tiny_server, "a", "") == tiny_server.tokenize("a")
