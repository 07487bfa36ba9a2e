"""The panels under each of the dashboard's headings. Each inner list is one line of them."""

from scripts.dashboard.panels import Json, colored, graph, limit_line, panel, stat, thresholds
from scripts.dashboard.queries import (
    EXPERT_LOOKUPS,
    INSTANCE,
    STATE,
    chosen,
    if_offloading,
    percentiles,
    rate,
    ratio,
    total,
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
