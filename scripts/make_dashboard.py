"""Writes deploy/grafana/dashboards/spillway.json. Run it after changing a panel here."""

import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]

OUTPUT = Path(__file__).parents[1] / "deploy/grafana/dashboards/spillway.json"
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24

JOB = 'job=~".*spillway.*"'
INSTANCE = 'instance=~"$instance"'
UP = f"up{{{JOB}, {INSTANCE}}}"
# Only this series names the model.
CHOSEN = f'spillway_model_info{{model=~"$model", {INSTANCE}}}'
# A server that is down or loading may be any model's, so no choice of model hides it.
STATE = (
    f"max by (job, instance) (({UP} + spillway_ready) or {UP})"
    ' unless on (job, instance) spillway_model_info{model!~"$model", model!=""}'
)
STATES = [("down", "red"), ("not ready", "orange"), ("ready", "green")]
OUTCOME_COLORS = {
    "completed": "green",
    "cancelled": "blue",
    "stalled": "purple",
    "invalid": "yellow",
    "overloaded": "orange",
    "unavailable": "light-red",
    "failed": "dark-red",
}
POOL_COLORS = {
    "weights": "blue",
    "experts": "purple",
    "kv": "green",
    "prefix": "yellow",
    "scratch": "orange",
}
IDLE = "No requests"
NO_EXPERTS = "No offloaded experts in use"


def chosen(series: str) -> str:
    return f"({series} and on (job, instance) {CHOSEN})"


def total(metric: str, by: str = "") -> str:
    return f"sum{f' by ({by}) ' if by else ''}{chosen('spillway_' + metric)}"


def rate(metric: str, by: str = "", window: str = "$__rate_interval") -> str:
    series = chosen(f"rate(spillway_{metric}[{window}])")
    return f"sum{f' by ({by}) ' if by else ''}{series}"


def ratio(part: str, whole: str) -> str:
    """Has no value, rather than NaN, while nothing happens."""
    return f"{part} / ({whole} > 0)"


def percentiles(histogram: str) -> dict[str, str]:
    buckets = rate(f"{histogram}_bucket", "le")
    return {
        f"p{rank}": f"histogram_quantile({rank / 100}, {buckets}) >= 0" for rank in (50, 95, 99)
    }


EXPERT_LOOKUPS = f"({rate('expert_cache_hits_total')} + {rate('expert_cache_misses_total')})"


def if_offloading(query: str) -> str:
    """Zeros from a dense model would read as a cache that never misses."""
    return f"{query} and on () ({EXPERT_LOOKUPS} > 0)"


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


def state_timeline() -> Json:
    names = {
        str(value): {"text": text, "color": color, "index": value}
        for value, (text, color) in enumerate(STATES)
    }
    description = (
        "Not ready is downloading, loading, draining or failed. A server that is down or loading "
        "is shown for every model."
    )
    # Colours from thresholds would replace the mappings.
    defaults = {
        "color": {"mode": "fixed", "fixedColor": "text"},
        "mappings": [{"type": "value", "options": names}],
        "custom": {"fillOpacity": 80},
    }
    return panel("state-timeline", "State", description, {"{{instance}}": STATE}) | {
        "options": {"showValue": "auto", "mergeValues": True, "legend": {"showLegend": False}},
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }


def is_it_up() -> list[list[Json]]:
    unserved = rate('requests_total{outcome=~"failed|unavailable|overloaded"}', window="5m")
    valid = rate('requests_total{outcome!="invalid"}', window="5m")
    alerts = f'ALERTS{{alertname=~"Spillway.*", alertstate="firing", {INSTANCE}}}'
    none = 'label_replace(vector(0), "alertname", "None", "", "")'
    summary = [
        stat(
            "Ready",
            "Servers that take requests.",
            {"ready": f"count(({STATE}) == 2) or vector(0)"},
            thresholds=thresholds("red", (1, "green")),
        ),
        stat(
            "Down or not ready",
            "Servers that do not.",
            {"others": f"count(({STATE}) < 2) or vector(0)"},
            thresholds=thresholds("green", (1, "red")),
        ),
        stat(
            "Not served, last 5 minutes",
            "The share of valid requests that failed or were turned away.",
            {"share": ratio(unserved, valid)},
            unit="percentunit",
            noValue=IDLE,
            thresholds=thresholds("green", (0.01, "orange"), (0.05, "red")),
        ),
        stat(
            "Since the last start",
            "The age of the youngest server.",
            {"age": f"time() - max{chosen('spillway_start_time_seconds')}"},
            unit="s",
            noValue="No server",
        ),
        stat(
            "Alerts",
            "Those firing now, for any model. docs/metrics.md says what to do about each.",
            {"{{alertname}}": f"count by (alertname) ({alerts}) or on () {none}"},
            shows="name",
            thresholds=thresholds("green", (1, "red")),
        ),
    ]
    models = stat(
        "Models",
        "What is loaded, and where. With --device auto, an unusable GPU means the CPU.",
        {
            "{{model}} on {{device}}": "count by (model, device) "
            + chosen('spillway_model_info{model!=""}')
        },
        shows="value_and_name",
        noValue="None loaded",
    )
    requests = graph(
        "Requests by outcome",
        "Counted as they end. Invalid, cancelled and stalled ones are the client's doing.",
        "reqps",
        {"{{outcome}}": rate("requests_total", "outcome")},
        stacked=True,
        overrides=colored(OUTCOME_COLORS),
    )
    return [summary, [state_timeline(), models, requests]]


def is_it_fast() -> list[list[Json]]:
    gaps = "time_between_tokens_seconds"
    latency = [
        graph(
            "Time to first token",
            "From a request's arrival: its time in the queue, then the reading of its prompt.",
            "s",
            percentiles("time_to_first_token_seconds"),
            empty=IDLE,
        ),
        graph(
            "Time between tokens",
            "Within one stream. Long prompts of others and preemptions raise the tail.",
            "s",
            percentiles(gaps),
            empty=IDLE,
        ),
    ]
    throughput = [
        graph(
            "Generated tokens a second",
            "Of all streams together, stacked by server.",
            "short",
            {"{{instance}}": rate("generated_tokens_total", "instance")},
            stacked=True,
        ),
        graph(
            "Prompt tokens a second",
            "Stacked by server. Tokens recomputed after a preemption are not counted again.",
            "short",
            {"{{instance}}": rate("prompt_tokens_total", "instance")},
            stacked=True,
        ),
        graph(
            "Tokens a second in one stream",
            "The mean pace that a user sees after the first token.",
            "short",
            {
                "{{instance}}": ratio(
                    rate(f"{gaps}_count", "instance"), rate(f"{gaps}_sum", "instance")
                )
            },
            empty=IDLE,
        ),
    ]
    return [latency, throughput]


def is_it_full() -> list[list[Json]]:
    queue = [
        graph(
            "Sequences",
            "Waiting while the batch is below its limit means a lack of memory, or slow readers.",
            "short",
            {
                "running": total("requests_running"),
                "waiting": total("requests_waiting"),
            },
            overrides=colored({"running": "green", "waiting": "orange"}),
        ),
        graph(
            "Batch in use",
            "Running sequences as a share of --max-batch.",
            "percentunit",
            {
                "{{instance}}": ratio(
                    total("requests_running", "instance"),
                    total("requests_running_limit", "instance"),
                )
            },
        ),
        graph(
            "Time in the queue",
            "Counted when a sequence first runs.",
            "s",
            percentiles("queue_time_seconds"),
            empty=IDLE,
        ),
        graph(
            "KV cache in use",
            "As a share of the most that the budget allows. Near the top, sequences wait or are "
            "preempted.",
            "percentunit",
            {"{{instance}}": total("kv_usage_ratio", "instance")},
        ),
    ]
    memory = graph(
        "Memory by pool: $instance",
        "Offloaded experts and cached prefixes give way on demand, so a full budget alone is no "
        "shortage.",
        "bytes",
        {"{{pool}}": total("memory_bytes", "pool"), "budget": total("memory_budget_bytes")},
        empty="Down, or another model",
        stacked=True,
        overrides=[*colored(POOL_COLORS), limit_line("budget")],
    )
    # In a sum, one server's spare budget would hide another's shortage.
    return [queue, [memory | {"repeat": "instance", "repeatDirection": "h", "maxPerRow": 4}]]


def why_is_it_slow() -> list[list[Json]]:
    steps = rate("steps_total")
    prompts, cached = rate("prompt_tokens_total"), rate("cached_prompt_tokens_total")
    batching = [
        graph(
            "Preemptions a minute",
            "A preempted sequence gives up its cache and computes it again. Memory is short.",
            "short",
            {"{{instance}}": f"60 * {rate('preemptions_total', 'instance')}"},
        ),
        graph(
            "Buffer growths a minute",
            "Normal as load rises. If it never ends, the pools are taking memory from each other.",
            "short",
            {"{{pool}}": f"60 * {rate('buffer_growths_total', 'pool')}"},
            overrides=colored({pool: POOL_COLORS[pool] for pool in ("kv", "scratch")}),
        ),
        graph(
            "Tokens in a step",
            "Every stream waits for the whole step, so prompt tokens slow those that are decoding.",
            "short",
            {
                "generated": ratio(rate("generated_tokens_total"), steps),
                "prompt": ratio(f"({prompts} - {cached})", steps),
            },
            empty=IDLE,
            stacked=True,
        ),
        graph(
            "Prefix hit rate",
            "Prompt tokens that came from the prefix cache, and so were not computed.",
            "percentunit",
            {"hits": ratio(cached, prompts)},
            empty=IDLE,
        ),
    ]
    cache = [
        graph(
            "Expert hit rate",
            "Experts found on the device. Early routing, where it runs, fetches some in time.",
            "percentunit",
            {"hits": ratio(rate("expert_cache_hits_total"), EXPERT_LOOKUPS)},
            empty=NO_EXPERTS,
        ),
        graph(
            "Time stalled on experts",
            "The share of the clock spent on misses. Near the top, they set the pace.",
            "percentunit",
            {"{{instance}}": f"{rate('expert_stalled_seconds_total', 'instance')} > 0"},
            empty=NO_EXPERTS,
        ),
        graph(
            "Expert misses a second",
            "With a GPU, misses go both ways. Few on the CPU means that it is busy or slow.",
            "short",
            {
                name: if_offloading(rate(f'expert_misses_served_total{{path="{path}"}}'))
                for path, name in (("gpu", "copied to a slot"), ("cpu", "left to the CPU"))
            },
            empty=NO_EXPERTS,
            stacked=True,
        ),
    ]
    tiers = [
        graph(
            "Expert traffic",
            "Link is from host memory into slots. Any from disk means that RAM is short.",
            "Bps",
            {"{{over}}": if_offloading(rate("expert_moved_bytes_total", "over"))},
            empty=NO_EXPERTS,
        ),
        graph(
            "Experts in host memory",
            "What is not pinned reaches a GPU more slowly.",
            "bytes",
            {
                "held": if_offloading(total("expert_host_bytes")),
                "pinned": if_offloading(total("expert_pinned_bytes")),
            },
            empty=NO_EXPERTS,
        ),
    ]
    return [batching, cache, tiers]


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


if __name__ == "__main__":
    OUTPUT.write_text(json.dumps(dashboard(), indent=2) + "\n")
