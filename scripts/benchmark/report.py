"""The results: judged, printed as they come, and kept as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from scripts.benchmark.routing import Routing
from scripts.benchmark.rows import COST_UNITS, ROWS, Row

COLUMNS = "{:<33} {:>8} {:<8} {:>8} {:>8}  {:<7} {}"
HEADER = COLUMNS.format("row", "median", "", "of limit", "target", "verdict", "")


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Result:
    name: str
    unit: str
    limit: float | None
    runs: list[float] = field(default_factory=list)
    median: float | None = None
    target: float | None = None
    # "met", "short", "invalid" for its routing, "failed", or empty with nothing to be held against
    verdict: str = ""
    notes: list[str] = field(default_factory=list)
    seconds: float = 0  # spent on it, with writing its model and starting its server
    token_bytes: int = 0  # of weights that a dense model reads for one token
    other_runs: list[float] = field(default_factory=list)  # of the build that --beside names

    @staticmethod
    def blank(row: Row) -> "Result":
        return Result(row.name, COST_UNITS.get(row.workload, "tokens/s"), row.limit)

    def judge(self, row: Row, base: "Result | None", routing: Routing | None) -> None:
        self.median = statistics.median(self.runs)
        if row.base is None:
            self.target = row.target
        elif base is None or base.median is None:
            self.notes.append(f"{row.base.name} has no figure")
        else:
            equal = base.median * (base.token_bytes / self.token_bytes if row.by_bytes else 1)
            kind = " in bytes/s" if row.by_bytes else ""
            self.notes.append(f"{self.median / equal:.1%} of {base.name}{kind}")
            self.target = None if row.target is None else row.target * equal
        if self.target is not None:
            is_cost = row.workload in COST_UNITS
            met = self.median <= self.target if is_cost else self.median >= self.target
            self.verdict = "met" if met else "short"
        if row.setup.experts and routing is None:
            self.notes.append("routing not checked")
        elif routing is not None and not routing.valid:
            self.verdict = "invalid"

    def compare(self, other: "Result") -> None:
        self.other_runs = other.runs
        self.seconds += other.seconds
        if other.median is None:
            self.notes.append(f"the other build failed: {other.notes[0]}")
        elif self.median is not None and other.median > 0:
            change = self.median / other.median - 1
            self.notes.insert(0, f"{change:+.1%} on the other build's {figure(other.median)}")
        if other.verdict == "invalid":
            self.notes.append("the other build's routing was invalid")
        if "without prefetch" in other.notes:
            self.notes.append("the other build ran without prefetch")

    def __str__(self) -> str:
        share = f"{self.median / self.limit:.0%}" if self.median and self.limit else ""
        unit = self.unit if self.runs else ""
        others = figure(self.target), self.verdict, "; ".join(self.notes)
        return COLUMNS.format(self.name, figure(self.median), unit, share, *others).rstrip()


@dataclass
class Report:
    conditions: dict[str, str]  # the hardware, the binary and the method
    rows: dict[str, Result] = field(default_factory=dict)
    routing: dict[str, Routing] = field(default_factory=dict)  # by model

    @property
    def sound(self) -> bool:
        return not any(row.verdict in ("failed", "invalid") for row in self.rows.values())

    def heading(self) -> str:
        lines = [f"{name:<9} {text}" for name, text in self.conditions.items()]
        return "\n".join([*lines, "", HEADER.rstrip()])

    def ending(self) -> str:
        lines = [f"Routing of {model}: {routing}" for model, routing in self.routing.items()]
        verdicts = [row.verdict or "without a target" for row in self.rows.values()]
        counts = ", ".join(f"{verdicts.count(kind)} {kind}" for kind in sorted(set(verdicts)))
        seconds = sum(row.seconds for row in self.rows.values())
        return "\n".join(["", *lines, f"{len(verdicts)} rows in {seconds:.0f} s: {counts}"])

    def save(self, path: Path) -> None:
        """Whole or not at all, since the run may be killed."""
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(asdict(self), indent=2) + "\n")
        partial.replace(path)

    @staticmethod
    def load(paths: list[Path]) -> "Report":
        """A later file's row replaces an earlier one's, unless it has no figure."""
        report = Report({})
        for path in paths:
            try:
                saved = json.loads(path.read_text())
                for name, text in saved["conditions"].items():
                    if text not in report.conditions.setdefault(name, text):
                        report.conditions[name] += f" | {text}"
                report.routing |= {name: Routing(**it) for name, it in saved["routing"].items()}
                for name, row in saved["rows"].items():
                    row.pop("llama_cpp", None)  # files from release 0.1.0 have this key
                    if row["runs"] or name not in report.rows:
                        report.rows[name] = Result(**row)
            except (ValueError, KeyError, TypeError, AttributeError):
                raise ValueError(f"{path} holds no results; name a file from --json") from None
        in_order = {row.name: report.rows[row.name] for row in ROWS if row.name in report.rows}
        report.rows = in_order | report.rows
        return report
