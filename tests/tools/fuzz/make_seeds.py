"""Writes a corpus and a dictionary for each target. Files come from the real libraries.

usage: python -m tests.tools.fuzz.make_seeds FOLDER
"""

import hashlib
import io
import json
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import safetensors.torch
import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tests.parity.text import tokenizer_styles as styles
from tests.support.server import ROOT
from tests.tools.fuzz.gguf_seeds import gguf_seeds
from tests.tools.fuzz.request_seeds import request_seeds, request_words
from tests.tools.fuzz.text_seeds import REPLY_WORDS, TEMPLATE_WORDS, reply_seeds, template_seeds

SENTENCES = ["It's the first of the 12 things", "a_b  the thirst"]
NUMBERS = ["0", "-1", "0.5", "65536", "2147483647", "4294967296", "9223372036854775807", "1e308"]
JSON_WORDS = [*NUMBERS, "null", "true", "false", "[]", "{}", "Infinity", "NaN", "<FILE>"]
# The string literals of these sources fill each dictionary. The paths are under engine/.
SOURCES = {
    "safetensors": ["checkpoint/safetensors/*.cc", "checkpoint/tensor.cc"],
    "torch": ["checkpoint/torch/*.cc"],
    "gguf": ["checkpoint/gguf/*.cc", "models/gguf/*.cc", "text/tokenizer/gguf*.cc"],
    "config": ["models/**/*.cc", "formats/**/*.cc"],
    "tokenizer": ["text/tokenizer/**/*.cc"],
    "template": ["text/jinja/**/*.cc"],
    "reply": ["text/reply/**/*.cc"],
    "request": [],
}
MORE_WORDS = {"template": TEMPLATE_WORDS, "reply": REPLY_WORDS, "request": request_words()}


def files(*parts):
    """Joins files, in the order that the target names them. None is an absent one."""
    encoded = [json.dumps(part).encode() if isinstance(part, dict) else part for part in parts]
    return b"<FILE>".join(part or b"" for part in encoded)


def tensors():
    types = [torch.float16, torch.bfloat16, torch.float32, torch.int32, torch.uint8, torch.bool]
    return {f"t{i}": torch.ones([2, 3, 1][: i % 4], dtype=kind) for i, kind in enumerate(types)}


def safetensors_seeds():
    yield safetensors.torch.save(tensors(), {"format": "pt"})
    yield safetensors.torch.save({"a": torch.ones(2, 2), "empty": torch.ones(0, 3)})


def torch_seeds():
    base = torch.arange(24.0).reshape(2, 3, 4)
    views = {"a": base.permute(2, 0, 1), "b": base[1, :, 1:], "c": base[0, 0].expand(2, 4)}
    layer = torch.nn.Linear(2, 2)
    for state in [tensors(), views, layer.state_dict(), {"model": dict(layer.named_parameters())}]:
        for protocol in (2, 4):
            file = io.BytesIO()
            torch.save(state, file, pickle_protocol=protocol)
            yield file.getvalue()
            yield zipfile.ZipFile(file).read("archive/data.pkl")
    # Lowering the limit makes a small archive use the 64-bit records.
    source, wide = zipfile.ZipFile(file), io.BytesIO()
    zipfile.ZIP64_LIMIT = 1
    with zipfile.ZipFile(wide, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name))
    yield wide.getvalue()


def config_seeds():
    gptq = {"bits": 4, "group_size": 128, "desc_act": True, "dynamic": {"-:.*mlp.*": {}}}
    groups = {"group_0": {"weights": {"num_bits": 4, "type": "int", "strategy": "group"}}}
    methods = [
        gptq | {"quant_method": "gptq", "meta": {"quantizer": ["gptqmodel:2.2.0"]}},
        {"quant_method": "awq", "bits": 4, "version": "gemm"},
        {"quant_method": "hqq", "quant_config": {"weight_quant_params": {"nbits": 4, "axis": 1}}},
        {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": groups},
    ]
    scaling = {"factor": 4.0, "original_max_position_embeddings": 512}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    generation = {"eos_token_id": [1, 2], "temperature": 0.7, "top_k": 20}
    index = {"weight_map": {"a": "model-00001-of-00002.safetensors"}}
    names = sorted(path.stem for path in ROOT.glob("engine/models/families/*.cc"))
    families = [name for name in names if name in transformers.CONFIG_MAPPING]
    for i, family in enumerate(families):
        config = transformers.AutoConfig.for_model(family, num_hidden_layers=2).to_diff_dict()
        yield files(config, gptq, generation, index)
        rope = scaling | {"rope_type": ["linear", "llama3", "yarn"][i % 3]}
        yield files(config | {"quantization_config": methods[i % 4], "rope_parameters": rope})


def piece_model(**settings):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=model,
        vocab_size=30,
        hard_vocab_limit=False,
        minloglevel=2,
        **settings,
    )
    return model.getvalue()


def tokenizer_seeds():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    specials = ["<unk>", "<s>", "<0x0A>"]
    trainer = trainers.BpeTrainer(vocab_size=30, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator(SENTENCES, trainer)
    base = json.loads(tokenizer.to_str())
    config = {"bos_token": "<s>", "add_bos_token": True, "legacy": True}
    declared = config | {"added_tokens_decoder": {"40": {"content": "the", "lstrip": True}}}
    for style in styles.FAMILIES.values():
        decoder = styles.PIECE_DECODER if "sentencepiece" in style else styles.byte_level()
        parts = style | {"model": base["model"], "decoder": decoder}
        yield files(base | parts, None, None, None, declared)
    merges = "\n".join(map(" ".join, base["model"]["merges"])).encode()
    for name in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        settings = [{"tokenizer_class": name}, {"additional_special_tokens": ["x"]}, {"x": 40}]
        yield files(None, None, base["model"]["vocab"], merges, *settings)
    with tempfile.NamedTemporaryFile("w") as rules:
        print("FB01\t66 69\n65 301\tE9\nD\t20", file=rules, flush=True)
        for kind in ("bpe", "unigram"):
            yield files(None, piece_model(model_type=kind, normalization_rule_tsv=rules.name))
            plain = piece_model(model_type=kind, normalization_rule_name="identity")
            yield files(None, plain, None, None, declared)


def dictionary(target):
    paths = []
    for pattern in SOURCES[target]:
        found = list((ROOT / "engine").glob(pattern))
        assert found, f"no source matches engine/{pattern}"
        paths += found
    words = {word for path in paths for word in re.findall(r'"([\w.-]{2,40})"', path.read_text())}
    words |= {*JSON_WORDS, *MORE_WORDS.get(target, [])}
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in sorted(words))
    return "".join(f'"{word}"\n' for word in escaped)


def main(folder):
    makers = [safetensors_seeds, torch_seeds, gguf_seeds, config_seeds, tokenizer_seeds]
    makers += [template_seeds, reply_seeds, request_seeds]
    for target, make in zip(SOURCES, makers, strict=True):
        (folder / target).mkdir(parents=True, exist_ok=True)
        (folder / f"{target}.dict").write_text(dictionary(target))
        for seed in make():
            (folder / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
