"""Small tokenizers, trained here, in the configurations that model families use."""

import functools
import json
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers

from tests.parity.text.text_corpus import documents

Json = dict[str, Any]

SPECIAL = ["<unk>", "<s>", "</s>", "[INST]", "<|endoftext|>", "<|im_start|>"]

QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN35_PATTERN = QWEN2_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(
    r"\s\p{L}", r"\s\p{L}\p{M}"
)
LLAMA3_PATTERN = QWEN2_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
TEKKEN_PATTERN = (
    f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def part(kind: str, **settings: Any) -> Json:
    return {"type": kind, **settings}


def byte_level(add_prefix_space: bool = False, use_regex: bool = False) -> Json:
    return part(
        "ByteLevel", add_prefix_space=add_prefix_space, use_regex=use_regex, trim_offsets=False
    )


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return part("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def then_bytes(*steps: Json) -> Json:
    return part("Sequence", pretokenizers=[*steps, byte_level()])


def metaspace(scheme: str, splits: bool) -> Json:
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def wrap(*items: str) -> Json:
    """A post-processor, with "A" for the text."""
    single = [{"Sequence" if i == "A" else "SpecialToken": {"id": i, "type_id": 0}} for i in items]
    tokens = {i: {"id": i, "ids": [SPECIAL.index(i)], "tokens": [i]} for i in items if i != "A"}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    return part("TemplateProcessing", single=single, pair=pair, special_tokens=tokens)


PIECE_DECODER = part(
    "Sequence",
    decoders=[
        part("Replace", pattern={"String": "▁"}, content=" "),
        part("ByteFallback"),
        part("Fuse"),
        part("Strip", content=" ", start=1, stop=0),
    ],
)


def _train(tokenizer: Tokenizer, **settings: Any) -> Json:
    # Merges are learned across the usual word boundaries, so that a misplaced boundary shows.
    text = "".join(documents(seed=1, total_bytes=150_000))
    snippets = [text[i : i + 24] for i in range(0, len(text), 24)]
    trainer = trainers.BpeTrainer(vocab_size=9000, show_progress=False, **settings)
    tokenizer.train_from_iterator(snippets, trainer)
    trained: Json = json.loads(tokenizer.to_str())
    trained["added_tokens"] = trained["added_tokens"][: len(SPECIAL)]
    return trained


@functools.cache
def _whole_byte_level_base() -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return _train(tokenizer, special_tokens=SPECIAL, initial_alphabet=alphabet)


def byte_level_model() -> Json:
    model: Json = _whole_byte_level_base()["model"]
    return model


def _byte_level_base() -> Json:
    # Tokens that no merge makes are what ignore_merges is for.
    merges = [pair for i, pair in enumerate(byte_level_model()["merges"]) if i % 50]
    model = byte_level_model() | {"merges": merges}
    return _whole_byte_level_base() | {"model": model, "decoder": byte_level()}


@functools.cache
def _sentencepiece_base() -> Json:
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    fallbacks = [f"<0x{byte:02X}>" for byte in range(256)]
    trained = _train(tokenizer, special_tokens=SPECIAL + fallbacks, limit_alphabet=1500)
    return trained | {
        "normalizer": None,
        "decoder": PIECE_DECODER,
        "post_processor": wrap("<s>", "A"),
    }


def save(folder: Path, style: Json) -> None:
    """Writes tokenizer.json: the base that the style names, with the style's other parts."""
    parts = dict(style)
    base = _sentencepiece_base() if parts.pop("sentencepiece", False) else _byte_level_base()
    model = base["model"] | parts.pop("model", {})
    added = [AddedToken(text, **flags) for text, flags in parts.pop("added", {}).items()]
    string_merges = parts.pop("string_merges", False)
    tokenizer = Tokenizer.from_str(json.dumps(base | parts | {"model": model}))
    tokenizer.add_tokens(added)
    file = json.loads(tokenizer.to_str())
    if string_merges:
        file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    (folder / "tokenizer.json").write_text(json.dumps(file))


LLAMA2_NORMALIZER = part(
    "Sequence",
    normalizers=[
        part("Prepend", prepend="▁"),
        part("Replace", pattern={"String": " "}, content="▁"),
    ],
)

FAMILIES: dict[str, Json] = {
    "qwen2": {"normalizer": part("NFC"), "pre_tokenizer": then_bytes(split(QWEN2_PATTERN))},
    "qwen3_5": {"normalizer": part("NFC"), "pre_tokenizer": then_bytes(split(QWEN35_PATTERN))},
    "llama3": {
        "pre_tokenizer": then_bytes(split(LLAMA3_PATTERN)),
        "model": {"ignore_merges": True},
        "post_processor": part("Sequence", processors=[byte_level(), wrap("<s>", "A")]),
    },
    "tekken": {
        "pre_tokenizer": then_bytes(split(TEKKEN_PATTERN)),
        "model": {"ignore_merges": True},
    },
    "llama2": {"sentencepiece": True, "normalizer": LLAMA2_NORMALIZER, "string_merges": True},
    "mistral": {"sentencepiece": True, "pre_tokenizer": metaspace("first", splits=False)},
}
