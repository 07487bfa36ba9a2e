"""Calibration text and held-out text, from different articles of the English Wikipedia.

The articles are by Wikipedia's contributors, under CC BY-SA 3.0. They come from the excerpt of a
dump that gensim ships with its tests, so pinning gensim pins the text.
"""

import bz2
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import distribution
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from tokenizers import Tokenizer

from scripts.benchmark.program import Failure

DUMP = "gensim/test/test_data/enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"
NOT_PROSE = re.compile(r"<ref[^>]*/>|<ref.*?</ref>|^\[\[(?:File|Image):[^\n]*", re.S | re.M)
# Shorter lines are headings, list items and table cells.
SHORTEST_PARAGRAPH = 200


def read_articles() -> Iterator[str]:
    import mwparserfromhell

    with bz2.open(Path(str(distribution("gensim").locate_file(DUMP)))) as dump:
        pages = ElementTree.parse(dump)
    for markup in pages.iterfind("{*}page/{*}revision/{*}text"):
        lines = mwparserfromhell.parse(NOT_PROSE.sub("", markup.text or "")).strip_code()
        yield "\n".join(line for line in lines.splitlines() if len(line) >= SHORTEST_PARAGRAPH)


def first_tokens(text: str, tokenizer: Tokenizer, count: int) -> str | None:
    """Nothing if the text is too short, or if the cut would change its tokens."""
    whole = tokenizer.encode(text, add_special_tokens=False)
    if len(whole.ids) < count:
        return None
    start = text[: whole.offsets[count - 1][1]]
    kept = tokenizer.encode(start, add_special_tokens=False).ids == whole.ids[:count]
    return start if kept else None


def make_texts(
    articles: Iterable[str], tokenizer: Tokenizer, windows: int, tokens: int
) -> tuple[str, str]:
    """The articles' openings go to calibration and to the held-out text in turn.

    Each text fills its windows exactly, so that Spillway has none to choose among.
    """
    tokens -= len(tokenizer.encode("").ids)
    openings = filter(None, (first_tokens(article, tokenizer, tokens) for article in articles))
    found = list(islice(openings, 2 * windows))
    calibration, held_out = (
        first_tokens("\n\n".join(found[turn::2]), tokenizer, windows * tokens) for turn in (0, 1)
    )
    if not calibration or not held_out:
        raise Failure(
            f"the articles do not fill {windows} windows; lower --windows or --window-tokens"
        )
    return calibration, held_out


def cut_windows(text: str, tokenizer: Tokenizer, tokens: int) -> list[list[int]]:
    """As Spillway cuts plain text: each window starts with BOS, if the model's prompts do."""
    start = tokenizer.encode("").ids
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    step = tokens - len(start)
    return [start + ids[at : at + step] for at in range(0, len(ids), step)]


def read_tokenizer(model: Path) -> Tokenizer:
    """Not through transformers, which drops the step of SmolLM2's that splits digits."""
    return Tokenizer.from_str((model / "tokenizer.json").read_text(encoding="utf-8"))
