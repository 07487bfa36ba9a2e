"""PromQL for the dashboard, limited to the servers that its variables select."""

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
