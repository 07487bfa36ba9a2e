"""Draws each row that has a limit, as its share of that limit."""

from html import escape

from scripts.benchmark.report import Report, figure

WIDTH, LEFT, SPAN, TOP, PITCH, BAR = 820, 250, 500, 84, 32, 11
OURS, THEIRS, INK, RULE = "#1565c0", "#a8b0b8", "#1f2328", "#e2e5e9"
ALIGNED = 'text-anchor="end"'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{height}" fill="{color}"/>'


def draw_chart(report: Report) -> str:
    rows = [
        (row, row.median, row.limit)
        for row in report.rows.values()
        if row.median and row.limit and row.verdict != "invalid"
    ]
    if not rows:
        raise ValueError("no row with a limit has a figure, so there is nothing to draw")
    # Another card may pass the limits of an H100.
    full = SPAN / max(1, *(median / limit for _, median, limit in rows))
    bottom = TOP + PITCH * len(rows)
    title = "Tokens a second, drawn as a share of what an H100's bandwidth or arithmetic allows"
    shapes = [
        box(0, 0, WIDTH, bottom + 52, "white"),
        text(16, 26, title, 'font-size="15" font-weight="bold"'),
        box(LEFT, 46, 22, BAR, OURS),
        text(LEFT + 28, 56, "Spillway"),
        box(LEFT + 110, 46, 22, BAR, THEIRS),
        text(LEFT + 138, 56, "llama.cpp"),
        box(LEFT + 228, 44, 2, BAR + 4, INK),
        text(LEFT + 236, 56, "target"),
        text(WIDTH - 12, 56, "tokens/s", ALIGNED),
        text(16, bottom + 40, "Random weights. GPU: " + report.conditions.get("GPU", "unknown")),
    ]
    for percent in range(0, 101, 25) if full > SPAN / 2 else (0, 100):
        x = LEFT + full * percent / 100
        shapes.append(box(x, TOP - 8, 1, bottom - TOP + 8, RULE))
        shapes.append(text(x, bottom + 16, f"{percent}%", 'text-anchor="middle"'))
    for index, (row, median, limit) in enumerate(rows):
        y, scale = TOP + PITCH * index, full / limit
        shapes.append(text(LEFT - 10, y + BAR + 4, row.name, ALIGNED))
        shapes.append(box(LEFT, y, scale * median, BAR, OURS))
        # Beside the bar's end, it would read as the target's label.
        shapes.append(text(WIDTH - 12, y + BAR - 1, figure(median), f'{ALIGNED} fill="{OURS}"'))
        if row.target:
            shapes.append(box(LEFT + scale * row.target - 1, y - 2, 2, BAR + 4, INK))
        if row.llama_cpp:
            shapes.append(box(LEFT, y + BAR + 2, scale * row.llama_cpp, BAR, THEIRS))
            label = figure(row.llama_cpp)
            shapes.append(text(WIDTH - 12, y + 2 * BAR + 1, label, f'{ALIGNED} fill="#59636e"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 52}" role="img" '
        f'font-family="sans-serif" font-size="12" fill="{INK}"><title>{escape(title)}</title>'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])
