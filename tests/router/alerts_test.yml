# For `promtool test rules`. Only what is named "bad" may raise an alert.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="modelctl", instance="bad"}', values: 0x40 }
      - { series: 'up{job="modelctl", instance="restarted"}', values: 1x38 0 0 }
      - { series: 'modelctl_server_state{server="bad", state="failed"}', values: 1x40 }
      - { series: 'modelctl_server_state{server="bad", state="ready"}', values: 0x40 }
      - { series: 'modelctl_server_state{server="busy", state="failed"}', values: 0x40 }
      - { series: 'modelctl_server_state{server="busy", state="ready"}', values: 1x40 }
      - { series: 'modelctl_server_state{server="idle", state="asleep"}', values: 1x40 }
      - { series: 'modelctl_server_hangs_total{server="bad"}', values: 0x35 1x4 }
      - { series: 'modelctl_server_hangs_total{server="long-ago"}', values: 0x5 1x34 }
      - { series: 'modelctl_server_crashes_total{server="bad"}', values: 2x35 3x4 }
      - { series: 'modelctl_server_crashes_total{server="long-ago"}', values: 2x40 }
      - { series: 'modelctl_server_scraped{server="bad"}', values: 0x40 }
      - { series: 'modelctl_server_scraped{server="busy"}', values: 1x38 0 0 }
      - { series: 'modelctl_requests_held{server="bad"}', values: 3x40 }
      - { series: 'modelctl_requests_held{server="busy"}', values: 3x40 }
      - { series: 'modelctl_requests_held{server="waking"}', values: 0x37 3x2 }
      - { series: 'modelctl_usage_requests_total{server="bad", key="a"}', values: 0+20x40 }
      - { series: 'modelctl_usage_requests_total{server="bad", key="b"}', values: 0+20x40 }
      - { series: 'modelctl_usage_cut_answers_total{server="bad", key="a"}', values: 0+1x40 }
      - { series: 'modelctl_usage_requests_total{server="busy", key="a"}', values: 0+200x40 }
      - { series: 'modelctl_usage_cut_answers_total{server="busy", key="a"}', values: 0+1x40 }
      - { series: 'modelctl_usage_requests_total{server="idle", key="a"}', values: 0x30 2x9 }
      - { series: 'modelctl_usage_cut_answers_total{server="idle", key="a"}', values: 0x30 2x9 }
      - { series: 'vllm:num_requests_waiting{server="bad", engine="0"}', values: 9x40 }
      - { series: 'vllm:num_requests_waiting{server="busy", engine="0"}', values: 9x20 0 9x18 }
      - { series: 'vllm:num_preemptions_total{server="bad", engine="0"}', values: 0+1x40 }
      - { series: 'vllm:num_preemptions_total{server="busy", engine="0"}', values: 0x35 1x4 }
    promql_expr_test:
      - expr: count by (alertname, instance, server) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="ModelctlRouterDown", instance="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlServerFailed", server="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlServerHung", server="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlServerCrashed", server="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlServerSilent", server="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlRequestsHeld", server="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlAnswersCut", server="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlQueueStaysLong", server="bad"}', value: 1 }
          - { labels: '{alertname="ModelctlRequestsPreempted", server="bad"}', value: 1 }
