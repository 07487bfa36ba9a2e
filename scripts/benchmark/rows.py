"""What is measured, and what each figure is held against.

A speed's target is a share of another row's figure from the same run. Limits, and the targets for
time and memory, are for one H100 80GB on PCIe 5 with 16 Xeon cores. A limit is the speed at which
that machine can move a workload's bytes: 3.1 TB/s from GPU memory, and 115 GB/s from host memory by
PCIe and the CPU together. Dense prefill is limited by its matmuls at cuBLAS's rate, and offloaded
prefill by PCIe at 45 GB/s.
"""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Model:
    shape: str
    format: str = "gptq"
    skew: float = 0

    @property
    def name(self) -> str:
        return f"{self.shape}-{self.format}" + ("-skewed" if self.skew else "")


@dataclass(frozen=True)
class Setup:
    """One way to start the server, or to quantize."""

    name: str
    model: Model
    experts: str = ""  # or "resident", or "offloaded" with a quarter of them cached
    tier: str = "auto"
    method: str = ""  # with one, the model is quantized and not served


@dataclass(frozen=True)
class Row:
    group: str
    setup: Setup
    workload: str
    target: float | None = None
    limit: float | None = None
    base: "Row | None" = None  # with one, the target is a share of its figure
    by_bytes: bool = False  # the share is of bytes a second, not tokens

    @property
    def name(self) -> str:
        return f"{self.setup.name}/{self.workload}"


@dataclass(frozen=True)
class Lengths:
    """In tokens."""

    prompt: int = 512
    decode: int = 128
    prefill: int = 4096
    long_prompt: int = 32_000
    window: int = 2048  # of calibration


TINY_LENGTHS = Lengths(prompt=16, decode=32, prefill=128, long_prompt=512, window=16)
CALIBRATION_WINDOWS = 128
TINY_SHAPES = {
    "qwen2-7b": "tiny",
    "qwen3-30b-a3b": "tiny-moe",
    "mixtral-8x7b": "tiny-moe",
    "qwen3.5-35b-a3b": "tiny-hybrid-moe",
}
# The workloads that are not in tokens a second. In these, less is better.
COST_UNITS = {
    "long-prompt-gap": "ms",
    "idle-memory": "GiB",
    "ready": "s",
    "time": "s",
    "peak-memory": "GiB",
}
EXTRA = "extra"

DENSE = Setup("qwen2-7b", Model("qwen2-7b"))
DECODE_1 = Row("dense", DENSE, "decode-1", limit=690)
DECODE_16 = Row("dense", DENSE, "decode-16", limit=9900)
DECODE_64 = Row("dense", DENSE, "decode-64", limit=30_000)
PREFILL = Row("dense", DENSE, "prefill", limit=52_800)


def expert_rows(name: str, model: Model, experts: str, *limits: float) -> list[Row]:
    setup = Setup(f"{name}-{experts}", model, experts)
    return [
        Row(experts, setup, workload, limit=limit)
        for workload, limit in zip(("decode-1", "decode-16", "prefill"), limits, strict=False)
    ]


def hybrid_rows(name: str, model: Model, experts: str) -> list[Row]:
    setup = Setup(f"{name}-{experts}", model, experts)
    others = [Row(EXTRA, setup, workload) for workload in ("decode-16", "prefill")]
    return [Row("hybrid", setup, "decode-1"), *others]


def variant_rows(group: str, setup: Setup, *shares: float, by_bytes: bool = False) -> list[Row]:
    """The dense workloads, held to these shares in turn. Those that are left over are extra."""
    rows = [
        Row(EXTRA, setup, b.workload, base=b) for b in (DECODE_1, DECODE_16, DECODE_64, PREFILL)
    ]
    for index, share in enumerate(shares):
        rows[index] = replace(rows[index], group=group, target=share, by_bytes=by_bytes)
    return rows


def tier_rows(tier: str, *shares: float) -> list[Row]:
    return variant_rows("tiers", Setup(tier, DENSE.model, tier=tier), *shares)


def format_rows(name: str, *shares: float, by_bytes: bool = False) -> list[Row]:
    setup = Setup(name, Model("qwen2-7b", name))
    return variant_rows("formats", setup, *shares, by_bytes=by_bytes)


def block_rows(name: str, one_stream: float, batched: float | None = None) -> list[Row]:
    """One stream is bound by memory, so its share is of bytes a second."""
    setup = Setup(name, Model("qwen2-7b", name))
    return [
        Row("blocks", setup, "decode-1", one_stream, base=DECODE_1, by_bytes=True),
        Row("blocks", setup, "decode-16", batched, base=DECODE_16),
        Row(EXTRA, setup, "decode-64", base=DECODE_64),
        Row("blocks", setup, "prefill", batched, base=PREFILL),
    ]


def offloaded_block_rows(name: str, bases: list[Row], share: float) -> list[Row]:
    model = replace(bases[0].setup.model, format=name)
    setup = Setup(f"qwen3-{name}-offloaded", model, "offloaded")
    return [Row("blocks-offloaded", setup, base.workload, share, base=base) for base in bases]


def quantize_rows(method: str, seconds: float) -> list[Row]:
    setup = Setup(f"quantize-{method}", Model("qwen2-7b", "float16"), method=method)
    return [
        Row("quantize", setup, "time", target=seconds),
        Row("quantize", setup, "peak-memory", target=12e9 / 2**30),
    ]


QWEN3, MIXTRAL = Model("qwen3-30b-a3b"), Model("mixtral-8x7b")
SKEWED = replace(QWEN3, skew=1.2)
SKEWED_ROWS = expert_rows("qwen3-skewed", SKEWED, "offloaded", 950, 1260)
QWEN35 = Model("qwen3.5-35b-a3b")
# With twice the experts, this skew gives the same hit rate.
QWEN35_SKEWED = replace(QWEN35, skew=1)

# In the order of measuring. A model's rows are together, so that it is written once. Offloaded
# rows precede resident ones, since only they can check the routing.
ROWS = [
    DECODE_1,
    DECODE_16,
    DECODE_64,
    PREFILL,
    Row("long", DENSE, "long-prompt", target=0.5, base=PREFILL),
    Row("long", DENSE, "long-prompt-gap", target=100),
    Row("start-up", DENSE, "idle-memory", target=1),
    Row("start-up", DENSE, "ready", target=5),
    *tier_rows("sm80", 0.85, 0.85, 0.85, 0.7),
    *tier_rows("sm75", 0.7),
    *tier_rows("portable", 0.5),
    *SKEWED_ROWS,
    *offloaded_block_rows("q4_k_m", SKEWED_ROWS, 0.85),
    *expert_rows("qwen3", QWEN3, "offloaded", 162, 252, 16_300),
    *expert_rows("qwen3", QWEN3, "resident", 1460, 4240),
    *expert_rows("mixtral", MIXTRAL, "offloaded", 26, 105, 10_500),
    *expert_rows("mixtral", MIXTRAL, "resident", 450, 1960),
    *hybrid_rows("qwen3.5-skewed", QWEN35_SKEWED, "offloaded"),
    *hybrid_rows("qwen3.5", QWEN35, "resident"),
    *format_rows("gptq-act-order", 0.95, 0.95, 0.95, 0.95),
    *format_rows("awq", 0.95, 0.95, 0.95, 0.95),
    *format_rows("hqq", 0.9, 0.9, 0.9, 0.9),
    *format_rows("hqq-axis0", 0.6, by_bytes=True),
    *format_rows("gptq-2bit", 0.6, by_bytes=True),
    *format_rows("gptq-3bit", 0.6, by_bytes=True),
    *format_rows("gptq-8bit", 0.6, by_bytes=True),
    *block_rows("q4_k_m", 0.9, 0.85),
    *block_rows("iq2_m", 0.65),
    *block_rows("nvfp4", 0.9, 0.85),
    *block_rows("fp8", 0.9),
    *quantize_rows("hqq", 60),
    *quantize_rows("gptq", 480),
]


def matching(patterns: list[str]) -> set[Row]:
    found: set[Row] = set()
    for pattern in patterns:
        rows = {
            row
            for row in ROWS
            if any(fnmatchcase(name, pattern) for name in (row.name, row.setup.name, row.group))
        }
        if not rows:
            raise ValueError(f"no row or group is called {pattern}; see --list")
        found |= rows
    return found


def choose_rows(wanted: list[str], skipped: list[str]) -> list[Row]:
    """By default, all but the extra ones. The rows that others are held against come along."""
    rows = matching(wanted) if wanted else {row for row in ROWS if row.group != EXTRA}
    rows -= matching(skipped)
    rows |= {row.base for row in rows if row.base}
    return [row for row in ROWS if row in rows]
