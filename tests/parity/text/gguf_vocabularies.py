"""Writes GGUF files that hold only a tokenizer, laid out as llama.cpp's converter lays it out."""

import sentencepiece
from gguf import TokenType

from tests.parity.text.sentencepiece_models import trained
from tests.support.gguf_files import GgufModel


def write_gguf(path, keys):
    """Short names lie under tokenizer.ggml. A key whose value is None is left out."""
    full_names = {
        name if name.startswith(("general.", "tokenizer.")) else f"tokenizer.ggml.{name}": value
        for name, value in keys.items()
    }
    GgufModel("llama", other_keys=full_names).write(path)
    return path


def bpe_keys(tokenizer_json):
    vocabulary = dict(tokenizer_json["model"]["vocab"])
    types = {}
    for token in tokenizer_json["added_tokens"]:
        vocabulary[token["content"]] = token["id"]
        types[token["id"]] = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
    return {
        "model": "gpt2",
        "tokens": sorted(vocabulary, key=vocabulary.get),
        "token_type": [int(types.get(i, TokenType.NORMAL)) for i in range(len(vocabulary))],
        "merges": [" ".join(pair) for pair in tokenizer_json["model"]["merges"]],
        "bos_token_id": vocabulary["<s>"],
        "eos_token_id": vocabulary["</s>"],
    }


def sentencepiece_keys(name):
    """Returns the keys, and the library's processor of the same model."""
    model = sentencepiece.SentencePieceProcessor(model_proto=trained(name))

    def type_of(i):
        if model.id_to_piece(i) == "[INST]":
            return TokenType.USER_DEFINED
        tests = {
            TokenType.UNKNOWN: model.is_unknown,
            TokenType.CONTROL: model.is_control,
            TokenType.BYTE: model.is_byte,
        }
        return next((kind for kind, test in tests.items() if test(i)), TokenType.NORMAL)

    ids = range(model.vocab_size())
    keys = {
        "model": "llama",
        "tokens": [model.id_to_piece(i) for i in ids],
        "scores": [model.get_score(i) for i in ids],
        "token_type": [int(type_of(i)) for i in ids],
    }
    return keys, model
