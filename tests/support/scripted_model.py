"""Writes a tiny Llama checkpoint that says what a test tells it to, at any temperature.

    write_scripted_model(
        folder,
        calls_text("hermes", ("get_weather", {"city": "Oslo"})),
        cues={"Say hello.": "Hello.", AFTER_RESULT: "It is raining."},
    )

The model is a state machine. Each cue and each ordinary piece of a script is a token of its own,
with a state number that grows along the scripts. Attention finds the highest state in the context,
and one unit of the MLP for each step of a script turns that state into the next token. Markers are
special tokens that all scripts share, so a step also depends on the marker just written, if any.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from tests.support.scripted_styles import AFTER_RESULT, END, STYLES, calls_text, chat_template

__all__ = ["AFTER_RESULT", "STYLES", "calls_text", "pieces_of", "write_scripted_model"]

# Text, which is cut into pieces of a few bytes, or the pieces themselves. Each is one token.
Script = str | Sequence[str | bytes]

_WIDTH = 64
# Numbers lie in the residual stream as bits of +1 and -1.
_OWN_STATE, _MARKER, _STATE, _NEXT = slice(0, 11), slice(11, 19), slice(19, 30), slice(30, 43)
_ONE = 43
_MOST_STATES = 2048  # float16 keys cannot tell more states apart
# The decoder drops this character, so appending it gives distinct tokens with the same text.
_FILLER = "‖"
_COMMON_MARKERS = (END, "<|turn|>", "<think>", "</think>")


def pieces_of(script: Script, markers: Iterable[str]) -> list[bytes]:
    if not isinstance(script, str):
        return [piece.encode() if isinstance(piece, str) else piece for piece in script]
    marker = b"|".join(re.escape(text.encode()) for text in markers)
    return re.findall(b"%b|(?:(?!%b).){1,4}" % (marker, marker), script.encode(), re.DOTALL)


def _byte_spellings() -> list[str]:
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 512))
    return [chr(byte if byte in printable else next(others)) for byte in range(256)]


def _bits(number: int, field: slice) -> list[int]:
    return [1 if number >> bit & 1 else -1 for bit in range(field.stop - field.start)]


class _Machine:
    def __init__(self, markers: Sequence[str], cues: Sequence[str]) -> None:
        self.tokens = _byte_spellings()
        self.markers = {text.encode(): self._add(text) for text in markers}
        self.cues = [self._add(text) for text in cues]
        self.states = {token: 1 + index for index, token in enumerate(self.cues)}
        self.steps: dict[tuple[int, int], int] = {}  # (state, marker or 0): the next token

    def _add(self, spelling: str) -> int:
        self.tokens.append(spelling)
        return len(self.tokens) - 1

    def marker_number(self, token: int) -> int:
        return token - 255 if token in self.markers.values() else 0

    def add_script(self, state: int, pieces: list[bytes]) -> None:
        marker = 0
        closer = self.marker_number(self.markers[b"</think>"])
        visited = []
        for piece in [*pieces, END.encode()]:
            assert (state, marker) not in self.steps, "put text between the two equal markers"
            visited.append((state, marker))
            if piece in self.markers:
                self.steps[state, marker] = self.markers[piece]
                marker = self.marker_number(self.markers[piece])
                continue
            spelling = "".join(self.tokens[byte] for byte in piece) + _FILLER
            while spelling in self.tokens:
                spelling += _FILLER
            token = self.steps[state, marker] = self._add(spelling)
            state = self.states[token] = 1 + len(self.states)
            marker = 0
            assert state < _MOST_STATES, "the scripts are too long; use longer pieces"
        # If the server closes the reasoning early, the script goes on with its answer.
        end = next((i for i, (_, last) in enumerate(visited) if last == closer), 0)
        for earlier, _ in visited[:end]:
            self.steps.setdefault((earlier, closer), self.steps[visited[end]])


def _weights(machine: _Machine) -> dict[str, Any]:
    def zeros(rows: int) -> Any:
        return np.zeros((-(-rows // _WIDTH) * _WIDTH, _WIDTH), np.float32)

    embedding, head = zeros(len(machine.tokens)), zeros(len(machine.tokens))
    for token in range(len(embedding)):
        embedding[token, _OWN_STATE] = _bits(machine.states.get(token, 0), _OWN_STATE)
        embedding[token, _MARKER] = _bits(machine.marker_number(token), _MARKER)
        head[token, _NEXT] = _bits(token, _NEXT)
    embedding[:, _ONE] = 1

    query, key, value, output = (zeros(_WIDTH) for _ in range(4))
    # RoPE leaves the last channel still, since its base is huge.
    query[-1, _ONE] = 256
    key[-1, _OWN_STATE] = 2.0 ** np.arange(-1, 10)
    value[_STATE, _OWN_STATE] = output[_STATE, _STATE] = np.eye(11)

    gate, up, down = (zeros(len(machine.steps)) for _ in range(3))
    for unit, ((state, marker), token) in enumerate(machine.steps.items()):
        # Positive only if all 19 bits match.
        gate[unit, _STATE], gate[unit, _MARKER] = _bits(state, _STATE), _bits(marker, _MARKER)
        gate[unit, _ONE], up[unit, _ONE] = -18, 1
        down[unit, _NEXT] = _bits(token, _NEXT)

    ones = np.ones(_WIDTH, np.float32)
    layer = {
        # This weight undoes the norm, so that keys are exact.
        "input_layernorm": ones * np.sqrt(np.mean(embedding[0] ** 2)),
        "self_attn.q_proj": query,
        "self_attn.k_proj": key,
        "self_attn.v_proj": value,
        "self_attn.o_proj": output,
        "post_attention_layernorm": ones,
        "mlp.gate_proj": 16 * gate,
        "mlp.up_proj": up,
        "mlp.down_proj": down.T.copy(),
    }
    tensors = {"model.embed_tokens": embedding, "model.norm": ones, "lm_head": 8 * head}
    tensors |= {f"model.layers.0.{name}": tensor for name, tensor in layer.items()}
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def _tokenizer(machine: _Machine) -> dict[str, Any]:
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    drop_filler = {"type": "Replace", "pattern": {"String": _FILLER}, "content": ""}
    return {
        "added_tokens": [
            {"id": token, "content": machine.tokens[token], "special": token not in machine.cues}
            | flags
            for token in [*machine.markers.values(), *machine.cues]
        ],
        "pre_tokenizer": byte_level,
        "decoder": {"type": "Sequence", "decoders": [drop_filler, byte_level]},
        "model": {
            "type": "BPE",
            "vocab": {spelling: token for token, spelling in enumerate(machine.tokens)},
            "merges": [],
        },
    }


def write_scripted_model(
    folder: Path,
    script: Script,
    *,
    cues: Mapping[str, Script] | None = None,
    style: str = "hermes",
    reasoning: str | None = None,
    template: str | None = None,
) -> Path:
    """The model answers with `script`, unless its prompt holds one of the texts in `cues`.

    Of several cues in a prompt, the one listed last wins, so list AFTER_RESULT last. `style` is a
    key of STYLES, and `reasoning` is as in chat_template(); `template` replaces that template.
    Other text costs a token a byte.
    """
    cues = cues or {}
    markers = [*_COMMON_MARKERS, *STYLES[style].markers]
    machine = _Machine(markers, list(cues))
    for state, text in enumerate([script, *cues.values()]):
        machine.add_script(state, pieces_of(text, markers))
    weights = _weights(machine)
    files = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": len(weights["lm_head.weight"]),
            "hidden_size": _WIDTH,
            "intermediate_size": len(weights["model.layers.0.mlp.up_proj.weight"]),
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "max_position_embeddings": 32768,
            "rope_theta": 1e15,
            "eos_token_id": machine.markers[END.encode()],
        },
        "tokenizer.json": _tokenizer(machine),
        "tokenizer_config.json": {
            "eos_token": END,
            "chat_template": template or chat_template(style, reasoning),
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    return folder
