"""Draws the measured rows as bars, grouped by workload."""

from html import escape

from scripts.benchmark.report import Report, figure

WIDTH, LEFT, SPAN, PITCH, BAR = 820, 250, 490, 20, 12
BOLD, BLUE = 'font-weight="bold"', "#1565c0"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw_chart(report: Report) -> str:
    groups: dict[str, dict[str, float]] = {}
    for row in report.rows.values():
        if row.median and row.verdict != "invalid":
            workload = row.name.rpartition("/")[2]
            groups.setdefault(f"{workload}, in {row.unit}", {})[row.name] = row.median
    if not groups:
        raise ValueError("no row has a figure, so there is nothing to draw")
    title = "Spillway with random weights. GPU: " + report.conditions.get("GPU", "unknown")
    y = 26
    shapes = [text(16, y, title, f'font-size="15" {BOLD}')]
    for heading, medians in groups.items():
        y += 2 * PITCH
        shapes.append(text(LEFT, y, heading, BOLD))
        # Workloads differ a thousandfold, so each has its own scale.
        scale = SPAN / max(medians.values())
        for name, median in medians.items():
            y += PITCH
            width = scale * median
            shapes += [
                text(LEFT - 10, y, name, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y - 10}" width="{width:.1f}" height="{BAR}" fill="{BLUE}"/>',
                text(LEFT + width + 6, y, figure(median)),
            ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + PITCH}" role="img" '
        f'font-family="sans-serif" font-size="12" fill="#1f2328"><title>{escape(title)}</title>'
        '<rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])
