"""Makes a random model of any shape follow a chain, in which each token decides the next.

Unlike a scripted model's reply, this one is tokenized as it was generated when it returns in a
later prompt, so the prefix cache can supply it.
"""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tests.support.server import spillway

END = "<|im_end|>"
_BYTES = 256


def write_chain_model(
    folder: Path, shape: str, chains: Sequence[Sequence[str]], template: str
) -> dict[str, int]:
    """Each text in a chain becomes one token. Returns their ids.

    Where chains fork, the next tokens are about equally likely, and `logit_bias` picks one.
    """
    spillway("bench", "--write-model", shape, "--out", folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    ids = {added["content"]: added["id"] for added in tokenizer["added_tokens"]}
    ids["\n"] = vocabulary["Ċ"]
    # The chains' tokens take the ids of merged ones.
    spellings = {token: spelling for spelling, token in vocabulary.items()}
    texts = [text for text in dict.fromkeys(itertools.chain(*chains)) if text not in ids]
    for token, text in enumerate(texts, _BYTES):
        vocabulary[text] = ids[text] = vocabulary.pop(spellings[token])
        added = tokenizer["added_tokens"][0] | {"id": token, "content": text, "special": False}
        tokenizer["added_tokens"].append(added)
    tokenizer["model"]["merges"] = []
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(template)

    # Each token of a chain has a channel of its own, and is too loud for the layers to matter.
    channels = {text: channel for channel, text in enumerate(ids)}
    for shard in folder.glob("*.safetensors"):
        tensors = load_file(shard)
        for name, tensor in tensors.items():
            if name.endswith("embed_tokens.weight"):
                for text, channel in channels.items():
                    tensor[ids[text], channel] = 1000
            elif name.endswith("model.norm.weight"):
                tensors[name] = np.ones_like(tensor)
            elif name == "lm_head.weight":
                tensors[name] = np.zeros_like(tensor)
                for text, then in itertools.chain(*map(itertools.pairwise, chains)):
                    tensors[name][ids[then], channels[text]] = 8
        save_file(tensors, shard, {"format": "pt"})
    return ids
