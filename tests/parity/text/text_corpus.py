"""Seeded text that mixes scripts, emoji, code and awkward white space."""

import random
import unicodedata

# Inclusive ranges. Letters only need to be drawn often enough for merges to form.
SCRIPTS = [
    (0x61, 0x7A),  # Latin
    (0x41, 0x7A),  # both cases, and the symbols between them
    (0xA0, 0x24F),  # accented Latin
    (0x300, 0x34E),  # combining marks
    (0x391, 0x3CE),  # Greek
    (0x410, 0x451),  # Cyrillic
    (0x591, 0x5EA),  # Hebrew
    (0x621, 0x669),  # Arabic
    (0x901, 0x96F),  # Devanagari
    (0xE01, 0xE59),  # Thai
    (0x1100, 0x11FF),  # Hangul letters, which compose
    (0x1E00, 0x1FFE),  # Vietnamese and polytonic Greek
    (0x2000, 0x218B),  # spaces, punctuation, superscripts and numerals
    (0x3041, 0x30FE),  # kana
    (0x4E00, 0x9FA5),  # Han
    (0xAC00, 0xD7A3),  # Hangul syllables
    (0xFB00, 0xFFEF),  # ligatures and width variants
    (0x1D400, 0x1D7FF),  # mathematical letters
    (0x1F300, 0x1FAF6),  # emoji
    (0x00, 0x1F),  # controls
]
SEPARATORS = [
    *[" "] * 12,
    *["", "", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", ", ", ". ", "_", "/", "\u00a0"],
    *["\u3000", "\u180e", "\u2028", "\x85", "\x0b", "\u200b", "\ufeff", "▁", "\ufffd"],
]
PHRASES = [
    "The capital of France is Paris.",
    "I'm sure they'll say it's what we'd've DONE, WE'RE DON'T it'ſ",
    "def parseHTTPResponse(self, x_1):\n    if x_1 >= 0x1F:\n\t\treturn [1.5e-3, None]  # ok\n",
    'for (int i = 0; i < n; ++i) { puts("a\\n"); }\r\n',
    '{"id": 1234567890, "url": "https://example.com/a?b=c&d=%20"}',
    "👩\u200d👩\u200d👧 👍🏽 🇯🇵 ❤\ufe0f 1\ufe0f\u20e3",
    "e\u0301 a\u0323\u0302 o\u0302\u0323 \u212b \u0958 가\u11a7 가\u11a8 İstanbul ΟΔΟΣ ½ x² ﬁ",
    "<|endoftext|>",
    "<|im_start|>user",
    "<|im_en",
    "<s>",
    "</s> ",
    "[INST]",
    "<0x41>",
    "=" * 40,
    " " * 33,
]


def _is_stable(character: str) -> bool:
    """Leaves out the few new characters on which the libraries' Unicode versions disagree."""
    new = unicodedata.ucd_3_2_0.category(character) == "Cn"
    normalizes = unicodedata.combining(character) or unicodedata.decomposition(character)
    return unicodedata.category(character) != "Cn" and not (new and normalizes)


def _lexicon() -> list[str]:
    rng = random.Random(0)
    words = []
    for first, last in SCRIPTS:
        letters = [c for c in map(chr, range(first, last + 1)) if _is_stable(c)]
        words += ["".join(rng.choices(letters, k=rng.randint(1, 7))) for _ in range(200)]
    rng.shuffle(words)
    return words + [str(rng.randrange(10**digits)) for digits in range(1, 12) for _ in range(20)]


LEXICON = _lexicon()


def documents(seed: int, total_bytes: int) -> list[str]:
    """Texts of one to a few thousand words; the short ones try many beginnings and ends."""
    rng = random.Random(seed)
    texts = ["", " ", "  a", "▁", "\n"]
    while total_bytes > 0:
        pieces = []
        for _ in range(rng.choice([1, 2, 3, 5, 10, 30, 100, 1000])):
            pieces.append(rng.choice(SEPARATORS))
            pieces.append(rng.choice(PHRASES if rng.random() < 0.15 else LEXICON))
        texts.append("".join(pieces[rng.randrange(2) :]) + rng.choice(["", "", " ", "\n"]))
        total_bytes -= len(texts[-1].encode())
    return texts


def long_words(seed: int) -> list[str]:
    """Texts of tens of kilobytes that a pre-tokenizer finds no place to cut."""
    rng = random.Random(seed)
    letters = [word for word in LEXICON if word.isalpha() and word == word.lower()]
    runs = [unit * rng.randrange(9_000, 20_000) for unit in (" ", "a", "=", "\n", "ab", "中", "🫶")]
    return [
        *runs,
        *("".join(rng.choices(letters, k=5_000)) for _ in range(4)),
        "".join(rng.choice(" \t") * rng.randrange(200) for _ in range(300)),
    ]
