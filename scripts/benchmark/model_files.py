"""What a model's files say about it. It needs no packages, since GPU hosts may have none."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

# By GGUF's ids for the types of values.
GGUF_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
GGUF_STRING, GGUF_U32, GGUF_U64 = 8, 4, 10
GGUF_ALIGNMENT = 32


@dataclass(frozen=True)
class ModelFiles:
    tensor_bytes: dict[str, int]
    experts: int  # in a layer

    @property
    def token_bytes(self) -> int:
        """What a dense model reads for a token: all but the embeddings, unless they are tied."""
        sizes = self.tensor_bytes
        embedding = next(
            n for n in sizes if n.endswith(("embed_tokens.weight", "token_embd.weight"))
        )
        tied = not sizes.keys() & {"lm_head.weight", "output.weight"}
        return sum(sizes.values()) - (0 if tied else sizes[embedding])


def gguf_value(file: BinaryIO, kind: int) -> Any:
    if kind in GGUF_NUMBERS:
        layout = "<" + GGUF_NUMBERS[kind]
        return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]
    if kind == GGUF_STRING:
        return file.read(gguf_value(file, GGUF_U64)).decode(errors="replace")
    element = gguf_value(file, GGUF_U32)
    return [gguf_value(file, element) for _ in range(gguf_value(file, GGUF_U64))]


def read_gguf(path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """Its keys, and each tensor's bytes with their padding."""
    with path.open("rb") as file:
        tensor_count, key_count = struct.unpack("<8xQQ", file.read(24))
        keys, starts = {}, {}
        for _ in range(key_count):
            name = gguf_value(file, GGUF_STRING)
            keys[name] = gguf_value(file, gguf_value(file, GGUF_U32))
        for _ in range(tensor_count):
            name = gguf_value(file, GGUF_STRING)
            file.read(8 * gguf_value(file, GGUF_U32) + 4)  # the shape and the type
            starts[name] = gguf_value(file, GGUF_U64)
        data_start = file.tell() + -file.tell() % keys.get("general.alignment", GGUF_ALIGNMENT)
    names = sorted(starts, key=starts.__getitem__)
    ends = [starts[name] for name in names[1:]] + [path.stat().st_size - data_start]
    return keys, {name: end - starts[name] for name, end in zip(names, ends, strict=False)}


def read_safetensors(path: Path) -> dict[str, int]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    return {name: it["data_offsets"][1] - it["data_offsets"][0] for name, it in header.items()}


def read_model_files(folder: Path) -> ModelFiles:
    sizes: dict[str, int] = {}
    keys: dict[str, Any] = {}
    for path in folder.glob("*.gguf"):
        its_keys, its_sizes = read_gguf(path)
        keys |= its_keys
        sizes |= its_sizes
    if keys:
        return ModelFiles(sizes, keys.get(f"{keys['general.architecture']}.expert_count", 0))
    for path in folder.glob("*.safetensors"):
        sizes |= read_safetensors(path)
    config = json.loads((folder / "config.json").read_text())
    config = config.get("text_config", config)
    return ModelFiles(sizes, config.get("num_experts") or config.get("num_local_experts", 0))
