# docs/metrics.md says what to do about each. Test with: promtool test rules alerts_test.yml
groups:
  - name: spillway-up
    rules:
      - alert: SpillwayMissing
        expr: absent(up{job=~".*spillway.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus knows of no Spillway server.

      - alert: SpillwayDown
        expr: up{job=~".*spillway.*"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # A first start may download tens of gigabytes.
      - alert: SpillwayNotReady
        expr: spillway_ready == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not been ready for 30 minutes."

      # Each life of a crashing server may be too short for the two alerts above.
      - alert: SpillwayRestarting
        expr: changes(spillway_start_time_seconds[30m]) >= 3
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} restarted {{ $value }} times in 30 minutes."

      - alert: SpillwayStuck
        expr: spillway_requests_running > 0 and rate(spillway_steps_total[5m]) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has running requests, but finishes no step."

      # Bad requests are the client's fault, and a flood of them must not hide the server's own.
      - alert: SpillwayRequestsFailing
        expr: |
          sum without (outcome) (rate(spillway_requests_total{outcome=~"failed|unavailable"}[5m]))
            / sum without (outcome) (rate(spillway_requests_total{outcome!="invalid"}[5m]))
            > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests."

      - alert: SpillwayNonFiniteLogits
        expr: increase(spillway_non_finite_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The model on {{ $labels.instance }} gave NaN or infinite logits."

  # A rate over 5 minutes shows one burst for as long, so these wait for twice that.
  - name: spillway-load
    rules:
      - alert: SpillwayRefusingRequests
        expr: |
          sum without (outcome) (rate(spillway_requests_total{outcome="overloaded"}[5m]))
            / sum without (outcome) (rate(spillway_requests_total{outcome!="invalid"}[5m]))
            > 0.01
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no room for {{ $value | humanizePercentage }} of its requests."

      - alert: SpillwayQueueNotEmptying
        expr: spillway_requests_waiting > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Requests have been waiting on {{ $labels.instance }} for 10 minutes."

      - alert: SpillwayPreempting
        expr: |
          rate(spillway_preemptions_total[5m])
            > 0.1 * rate(spillway_queue_time_seconds_count[5m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} keeps preempting sequences for lack of memory."

      - alert: SpillwaySlowFirstToken
        expr: histogram_quantile(0.95, rate(spillway_time_to_first_token_seconds_bucket[5m])) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One request in 20 on {{ $labels.instance }} waits over 10 s for its first token."

      - alert: SpillwaySlowTokens
        expr: histogram_quantile(0.95, rate(spillway_time_between_tokens_seconds_bucket[5m])) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One token in 20 on {{ $labels.instance }} takes over 0.5 s."

      - alert: SpillwayExpertsReadFromDisk
        expr: rate(spillway_expert_moved_bytes_total{over="disk"}[5m]) > 50e6
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} keeps reading experts from disk."
