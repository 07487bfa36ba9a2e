"""Grafana's JSON for each kind of panel."""

from typing import Any

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}


def thresholds(base: str, *steps: tuple[float, str]) -> Json:
    levels = [{"value": value, "color": color} for value, color in ((None, base), *steps)]
    return {"mode": "absolute", "steps": levels}


def override(name: str, properties: Json) -> Json:
    listed = [{"id": key, "value": value} for key, value in properties.items()]
    return {"matcher": {"id": "byName", "options": name}, "properties": listed}


def colored(colors: dict[str, str]) -> list[Json]:
    return [
        override(name, {"color": {"mode": "fixed", "fixedColor": color}})
        for name, color in colors.items()
    ]


def limit_line(name: str) -> Json:
    return override(
        name,
        {
            "color": {"mode": "fixed", "fixedColor": "red"},
            "custom.stacking": {"mode": "none"},
            "custom.fillOpacity": 0,
            "custom.lineStyle": {"fill": "dash", "dash": [10, 10]},
        },
    )


def panel(kind: str, title: str, description: str, queries: dict[str, str]) -> Json:
    """`queries` has each query under its legend."""
    # A stat shows the present: over a range, it would keep a dead server's last value.
    instant = kind == "stat"
    targets = [
        {
            "refId": chr(ord("A") + index),
            "datasource": SOURCE,
            "expr": query,
            "legendFormat": legend,
            "instant": instant,
            "range": not instant,
        }
        for index, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "targets": targets,
    }


def stat(
    title: str, description: str, queries: dict[str, str], shows: str = "value", **defaults: Any
) -> Json:
    defaults = {"color": {"mode": "thresholds"}, "thresholds": thresholds("text")} | defaults
    return panel("stat", title, description, queries) | {
        "options": {
            "reduceOptions": {"calcs": ["lastNotNull"]},
            "textMode": shows,
            "colorMode": "value",
            "graphMode": "none",
            "orientation": "horizontal",
        },
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }


def graph(
    title: str,
    description: str,
    unit: str,
    queries: dict[str, str],
    *,
    empty: str = "No server",
    stacked: bool = False,
    overrides: list[Json] | None = None,
) -> Json:
    custom: Json = {
        "fillOpacity": 40 if stacked else 0,
        "stacking": {"mode": "normal" if stacked else "none"},
    }
    if unit == "percentunit":
        custom["axisSoftMax"] = 1
    defaults = {
        "unit": unit,
        "min": 0,
        "noValue": empty,
        "color": {"mode": "palette-classic"},
        "custom": custom,
    }
    return panel("timeseries", title, description, queries) | {
        "options": {
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
        "fieldConfig": {"defaults": defaults, "overrides": overrides or []},
    }
