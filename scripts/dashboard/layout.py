"""The whole dashboard: its variables, and its sections on the grid."""

from scripts.dashboard.panels import SOURCE, Json
from scripts.dashboard.queries import JOB
from scripts.dashboard.sections import is_it_fast, is_it_full, is_it_up, why_is_it_slow

GRID_WIDTH = 24


def lay_out(sections: dict[str, list[list[Json]]]) -> list[Json]:
    """Each inner list shares one line of the grid."""
    panels: list[Json] = []
    top = 0
    for title, lines in sections.items():
        heading = {"type": "row", "title": title, "collapsed": False, "panels": []}
        for line in [[heading], *lines]:
            height = {"row": 1, "stat": 4}.get(str(line[0]["type"]), 7)
            edges = [GRID_WIDTH * index // len(line) for index in range(len(line) + 1)]
            for index, item in enumerate(line):
                width = edges[index + 1] - edges[index]
                place = {"x": edges[index], "y": top, "w": width, "h": height}
                panels.append({"id": len(panels) + 1, "gridPos": place} | item)
            top += height
    return panels


def variable(name: str, series: str) -> Json:
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": f"label_values({series}, {name})",
        "refresh": 2,  # when the time range changes
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",  # also matches a server that has no model yet
        "current": {"text": "All", "value": "$__all"},
    }


def dashboard() -> Json:
    source = {"type": "datasource", "name": "datasource", "label": "Source", "query": "prometheus"}
    variables = [
        source,
        variable("model", "spillway_model_info"),
        variable("instance", f"up{{{JOB}}}"),
    ]
    sections = {
        "Is it up?": is_it_up(),
        "Is it fast?": is_it_fast(),
        "Is it full?": is_it_full(),
        "Why is it slow?": why_is_it_slow(),
    }
    return {
        "uid": "spillway",
        "title": "Spillway",
        "description": "Written by scripts/make_dashboard.py.",
        "schemaVersion": 41,
        "graphTooltip": 1,  # one crosshair for all panels
        "time": {"from": "now-30m", "to": "now"},
        "refresh": "10s",
        "templating": {"list": variables},
        "annotations": {"list": []},
        "panels": lay_out(sections),
    }
