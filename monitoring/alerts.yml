# Prometheus alert rules for the /metrics of a modelctl router, scraped as the job "modelctl".
groups:
  - name: modelctl
    rules:
      - alert: ModelctlRouterDown
        expr: up{job="modelctl"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The router at {{ $labels.instance }} cannot be scraped.
          description: Run `modelctl router status`, and check the key that Prometheus sends.

      - alert: ModelctlServerFailed
        expr: modelctl_server_state{state=~"failed|hung|unreachable"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.server }} is in the state {{ $labels.state }}."
          description: "`modelctl status {{ $labels.server }}` gives the cause."

      - alert: ModelctlServerHung
        expr: increase(modelctl_server_hangs_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }} hung, and its watchdog ended it."
          description: "`modelctl status {{ $labels.server }}` names the report."

      - alert: ModelctlServerCrashed
        expr: increase(modelctl_server_crashes_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }} crashed."
          description: "`modelctl status {{ $labels.server }}` gives the cause."

      - alert: ModelctlServerSilent
        expr: modelctl_server_scraped == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }} runs, but does not give its metrics in time."
          description: See `modelctl logs {{ $labels.server }}`.

      - alert: ModelctlRequestsHeld
        expr: |
          modelctl_requests_held > 0
          unless ignoring (state) modelctl_server_state{state="ready"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Requests have been waiting for {{ $labels.server }} to serve for 5 minutes.
          description: "`modelctl router logs` says what it waits for."

      # `modelctl status` warns at this share. Fewer than ten may only be someone's trial.
      - alert: ModelctlAnswersCut
        expr: |
          sum without (key) (increase(modelctl_usage_cut_answers_total[30m])) >= 10
          and
          sum without (key) (increase(modelctl_usage_cut_answers_total[30m]))
            > 0.01 * sum without (key) (increase(modelctl_usage_requests_total[30m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A length limit cut over 1% of the answers of {{ $labels.server }}.
          description: "`modelctl lengths {{ $labels.server }}` says which limit, and what to set."

      - alert: ModelctlQueueStaysLong
        expr: sum by (job, instance, server) (vllm:num_requests_waiting or sglang:num_queue_reqs) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.server }} has had a queue for 30 minutes."
          description: "`modelctl status {{ $labels.server }}` says whose requests they are."

      - alert: ModelctlRequestsPreempted
        expr: sum by (job, instance, server) (rate(vllm:num_preemptions_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The KV cache of {{ $labels.server }} is so full that requests are run again.
          description: Lower --max-num-seqs, or see `modelctl plan-memory {{ $labels.server }}`.
