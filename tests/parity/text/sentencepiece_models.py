"""Small SentencePiece models, trained here in the configurations that model families use."""

import functools
import io

import sentencepiece

from tests.parity.text.text_corpus import documents

LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
TRAININGS = {
    "llama": LLAMA,
    "no-prefix": LLAMA | {"add_dummy_prefix": False},
    "across-words": LLAMA | {"split_by_whitespace": False},
    "nfkc-and-unknowns": {"model_type": "bpe"},
    "unigram": {"model_type": "unigram"},
    "unigram-bytes": LLAMA | {"model_type": "unigram"},
    "user-defined": LLAMA | {"user_defined_symbols": ["[INST]"], "control_symbols": ["<|im_en"]},
    "characters": {"model_type": "char"},
}
SIZE = 7000
LLAMA_CLASS = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}


@functools.cache
def trained(name):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("\n".join(documents(seed=1, total_bytes=80_000)).split("\n")),
        model_writer=model,
        vocab_size=SIZE,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **TRAININGS[name],
    )
    return model.getvalue()
