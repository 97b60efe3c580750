"""The load in a scrape of SGLang, which can report one request several times."""

from modelctl.runtimes.metrics import Load, Metrics

_OTHER_QUEUES = (
    "sglang:num_grammar_queue_reqs",
    "sglang:num_prefill_bootstrap_queue_reqs",
    "sglang:num_prefill_inflight_queue_reqs",
    "sglang:num_decode_prealloc_queue_reqs",
    "sglang:num_decode_transfer_queue_reqs",
    "sglang:num_decode_host_receive_queue_reqs",
)


def load_of(metrics: Metrics) -> Load | None:
    running = _per_replica(metrics, "sglang:num_running_reqs")
    queued = _per_replica(metrics, "sglang:num_queue_reqs")
    if not running or not queued:
        return None
    waiting = sum(queued) + sum(sum(_per_replica(metrics, name)) for name in _OTHER_QUEUES)
    usage = _per_replica(metrics, "sglang:token_usage")
    capacities = _per_replica(metrics, "sglang:max_total_num_tokens")
    prompt_tokens = metrics.total("sglang:prompt_tokens_total")
    return Load(
        running=int(max(sum(running), _open_requests(metrics) - waiting)),
        waiting=int(waiting),
        kv_usage=sum(usage) / len(usage) if usage else None,
        kv_tokens=int(min(capacities)) if capacities else None,
        prompt_tokens=prompt_tokens,
        generated_tokens=metrics.total("sglang:generation_tokens_total"),
        prefix_queries=prompt_tokens,
        prefix_hits=metrics.total("sglang:cached_tokens_total") or 0,
        preemptions=sum(_per_replica(metrics, "sglang:num_retracted_requests_total")),
    )


def _per_replica(metrics: Metrics, name: str) -> list[float]:
    """The ranks of one replica repeat each other, and rows with a priority repeat their total."""
    if not metrics.values(name):
        return []
    replicas: dict[str | None, float] = {}
    for sample in metrics.samples:
        if sample.name == name and not sample.labels.get("priority"):
            replica = sample.labels.get("dp_rank")
            replicas[replica] = max(replicas.get(replica, 0), sample.value)
    return list(replicas.values())


def _open_requests(metrics: Metrics) -> float:
    """The scheduler's gauges lag by up to 40 steps. This one spans each request, streams too."""
    return sum(
        sample.value
        for sample in metrics.samples
        if sample.name == "sglang:http_requests_active"
        and sample.labels.get("method") != "GET"
        and sample.value > 0
    )
