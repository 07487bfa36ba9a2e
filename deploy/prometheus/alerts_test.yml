# In each test the instance "bad" fires, and the others come close but do not.
rule_files:
  - alerts.yml

tests:
  - name: no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="node", instance="other"}', values: 1x30}
      - {series: 'up{job="chat-spillway", instance="gone"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: SpillwayMissing, eval_time: 15m}
      - alertname: SpillwayMissing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Prometheus knows of no Spillway server.}

  - name: down, unlike a quick restart or another job
    interval: 1m
    input_series:
      - {series: 'up{job="spillway", instance="bad"}', values: 1 1 0 0 0 1}
      - {series: 'up{job="spillway", instance="restarted"}', values: 1 1 1 0 0 1}
      - {series: 'up{job="node", instance="other"}', values: 0x5}
    alert_rule_test:
      - alertname: SpillwayDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: spillway, instance: bad}
            exp_annotations: {summary: bad does not answer.}
      - {alertname: SpillwayDown, eval_time: 5m}

  - name: not ready, unlike a long download
    interval: 1m
    input_series:
      - {series: 'spillway_ready{instance="bad"}', values: 0x40}
      - {series: 'spillway_ready{instance="downloaded"}', values: 0x25 1x15}
    alert_rule_test:
      - {alertname: SpillwayNotReady, eval_time: 25m}
      - alertname: SpillwayNotReady
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad has not been ready for 30 minutes.}

  - name: a crash loop, unlike an upgrade and its rollback
    interval: 1m
    input_series:
      - {series: 'spillway_start_time_seconds{instance="bad"}', values: 1x3 stale 2x3 3x3 4x50}
      - {series: 'spillway_start_time_seconds{instance="upgraded"}', values: 1x3 2x3 3x55}
    alert_rule_test:
      - alertname: SpillwayRestarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad restarted 3 times in 30 minutes.}
      - {alertname: SpillwayRestarting, eval_time: 50m}

  - name: stuck, unlike idle, slow, or just woken
    interval: 1m
    input_series:
      - {series: 'spillway_requests_running{instance="bad"}', values: 2x10}
      - {series: 'spillway_steps_total{instance="bad"}', values: 0 9x9}
      - {series: 'spillway_requests_running{instance="idle"}', values: 0x10}
      - {series: 'spillway_steps_total{instance="idle"}', values: 9x10}
      - {series: 'spillway_requests_running{instance="slow"}', values: 2x10}
      - {series: 'spillway_steps_total{instance="slow"}', values: 0x2 1x2 2x2 3x2}
      - {series: 'spillway_requests_running{instance="woken"}', values: 0x9 1}
      - {series: 'spillway_steps_total{instance="woken"}', values: 9x10}
    alert_rule_test:
      - alertname: SpillwayStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad has running requests, but finishes no step."}

  - name: failures and refusals, unlike a few, a burst, or bad requests
    interval: 1m
    input_series:
      - {series: 'spillway_requests_total{instance="bad", outcome="completed"}', values: 0+88x20}
      - {series: 'spillway_requests_total{instance="bad", outcome="failed"}', values: 0+5x20}
      - {series: 'spillway_requests_total{instance="bad", outcome="unavailable"}', values: 0+5x20}
      - {series: 'spillway_requests_total{instance="bad", outcome="overloaded"}', values: 0+2x20}
      - {series: 'spillway_requests_total{instance="bad", outcome="invalid"}', values: 0+900x20}
      - {series: 'spillway_requests_total{instance="few", outcome="completed"}', values: 0+951x20}
      - {series: 'spillway_requests_total{instance="few", outcome="failed"}', values: 0+40x20}
      - {series: 'spillway_requests_total{instance="few", outcome="overloaded"}', values: 0+9x20}
      - {series: 'spillway_requests_total{instance="few", outcome="invalid"}', values: 0+900x20}
      - {series: 'spillway_requests_total{instance="burst", outcome="failed"}', values: 0x10 50x9}
      - {series: 'spillway_requests_total{instance="burst", outcome="overloaded"}', values: 0x10 50x9}
      - {series: 'spillway_requests_total{instance="idle", outcome="failed"}', values: 7x20}
    alert_rule_test:
      - alertname: SpillwayRequestsFailing
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad fails 10% of its requests.}
      - alertname: SpillwayRefusingRequests
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad has no room for 2% of its requests.}

  - name: non-finite logits, unlike old ones before a restart
    interval: 1m
    input_series:
      - {series: 'spillway_non_finite_failures_total{instance="bad"}', values: 0x4 1x25}
      - {series: 'spillway_non_finite_failures_total{instance="restarted"}', values: 3x4 0x25}
    alert_rule_test:
      - alertname: SpillwayNonFiniteLogits
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: The model on bad gave NaN or infinite logits.}
      - {alertname: SpillwayNonFiniteLogits, eval_time: 25m}

  - name: a standing queue, unlike one that empties
    interval: 1m
    input_series:
      - {series: 'spillway_requests_waiting{instance="bad"}', values: 3x15}
      - {series: 'spillway_requests_waiting{instance="bursty"}', values: 90x6 0 90x7}
    alert_rule_test:
      - alertname: SpillwayQueueNotEmptying
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: Requests have been waiting on bad for 10 minutes.}

  - name: many sequences preempted, unlike a small share
    interval: 1m
    input_series:
      - {series: 'spillway_preemptions_total{instance="bad"}', values: 0+2x15}
      - {series: 'spillway_queue_time_seconds_count{instance="bad"}', values: 0+10x15}
      - {series: 'spillway_preemptions_total{instance="busy"}', values: 0+9x15}
      - {series: 'spillway_queue_time_seconds_count{instance="busy"}', values: 0+100x15}
      - {series: 'spillway_preemptions_total{instance="idle"}', values: 9x15}
      - {series: 'spillway_queue_time_seconds_count{instance="idle"}', values: 9x15}
    alert_rule_test:
      - alertname: SpillwayPreempting
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad keeps preempting sequences for lack of memory.}

  - name: a tenth of the first tokens late, unlike a fiftieth
    interval: 1m
    input_series:
      - {series: 'spillway_time_to_first_token_seconds_bucket{instance="bad", le="10"}', values: 0+90x15}
      - {series: 'spillway_time_to_first_token_seconds_bucket{instance="bad", le="15"}', values: 0+100x15}
      - {series: 'spillway_time_to_first_token_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x15}
      - {series: 'spillway_time_to_first_token_seconds_bucket{instance="good", le="10"}', values: 0+98x15}
      - {series: 'spillway_time_to_first_token_seconds_bucket{instance="good", le="15"}', values: 0+100x15}
      - {series: 'spillway_time_to_first_token_seconds_bucket{instance="good", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - alertname: SpillwaySlowFirstToken
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: One request in 20 on bad waits over 10 s for its first token.}

  - name: a tenth of the tokens late, unlike a fiftieth
    interval: 1m
    input_series:
      - {series: 'spillway_time_between_tokens_seconds_bucket{instance="bad", le="0.5"}', values: 0+90x15}
      - {series: 'spillway_time_between_tokens_seconds_bucket{instance="bad", le="0.75"}', values: 0+100x15}
      - {series: 'spillway_time_between_tokens_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x15}
      - {series: 'spillway_time_between_tokens_seconds_bucket{instance="good", le="0.5"}', values: 0+98x15}
      - {series: 'spillway_time_between_tokens_seconds_bucket{instance="good", le="0.75"}', values: 0+100x15}
      - {series: 'spillway_time_between_tokens_seconds_bucket{instance="good", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - alertname: SpillwaySlowTokens
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: One token in 20 on bad takes over 0.5 s.}

  - name: steady reads from disk, unlike the link or a cache that warms up
    interval: 1m
    input_series:
      - {series: 'spillway_expert_moved_bytes_total{instance="bad", over="disk"}', values: 0+6e9x15}
      - {series: 'spillway_expert_moved_bytes_total{instance="good", over="link"}', values: 0+6e11x15}
      - {series: 'spillway_expert_moved_bytes_total{instance="good", over="disk"}', values: 0x10 2e10x4}
    alert_rule_test:
      - alertname: SpillwayExpertsReadFromDisk
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad, over: disk}
            exp_annotations: {summary: bad keeps reading experts from disk.}
