# For `promtool test rules`. Each alert is silent at first, and then fires for one of its series only.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="legate", instance="a"}', values: 0x10 }
      - { series: 'up{job="legate", instance="b"}', values: 1x10 }
    alert_rule_test:
      - { alertname: LegateDown, eval_time: 1m }
      - alertname: LegateDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: legate, instance: a }
            exp_annotations:
              summary: A node cannot be scraped.

  - interval: 1m
    input_series:
      - { series: 'legate_store_writable{instance="a"}', values: 1 0x9 }
      - { series: 'legate_store_writable{instance="b"}', values: 1x10 }
    alert_rule_test:
      - { alertname: LegateStoreNotWritable, eval_time: 1m }
      - alertname: LegateStoreNotWritable
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: The store takes no writes, so new calls are refused.

  - interval: 1m
    input_series:
      - { series: 'legate_commit_duration_seconds_bucket{instance="a", le="0.25"}', values: 0+900x20 }
      - { series: 'legate_commit_duration_seconds_bucket{instance="a", le="1.0"}', values: 0+1000x20 }
      - { series: 'legate_commit_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+1000x20 }
      - { series: 'legate_commit_duration_seconds_bucket{instance="b", le="0.25"}', values: 0+999x20 }
      - { series: 'legate_commit_duration_seconds_bucket{instance="b", le="1.0"}', values: 0+1000x20 }
      - { series: 'legate_commit_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - { alertname: LegateCommitsSlow, eval_time: 1m }
      - alertname: LegateCommitsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: More than 1% of commits take over 250 ms.

  - interval: 1m
    input_series:
      - { series: 'legate_refusals_total{instance="a", reason="OVERLOADED"}', values: 0+60x15 }
      - { series: 'legate_refusals_total{instance="b", reason="RATE_LIMITED"}', values: 0+60x15 }
    alert_rule_test:
      - { alertname: LegateOverloaded, eval_time: 1m }
      - alertname: LegateOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: Calls are refused as OVERLOADED. The refusal names the limit.

  - interval: 1m
    input_series:
      - { series: 'legate_calls_total{agent="acme/a", outcome="AGENT_UNAVAILABLE"}', values: 0+20x20 }
      - { series: 'legate_calls_total{agent="acme/b", outcome="failed"}', values: 0+5x20 }
      - { series: 'legate_calls_total{agent="acme/b", outcome="INBOUND_DENIED"}', values: 0+500x20 }
      - { series: 'legate_run_duration_seconds_count{agent="acme/a"}', values: 0+100x20 }
      - { series: 'legate_run_duration_seconds_count{agent="acme/b"}', values: 0+100x20 }
    alert_rule_test:
      - { alertname: LegateAgentFailing, eval_time: 1m }
      - alertname: LegateAgentFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, agent: acme/a }
            exp_annotations:
              summary: More than 10% of the runs at acme/a fail.

  - interval: 1m
    input_series:
      - { series: 'legate_replicas_down{agent="acme/a"}', values: 1x10 }
      - { series: 'legate_replicas_down{agent="acme/b"}', values: _x8 1 1 }
    alert_rule_test:
      - { alertname: LegateReplicaDown, eval_time: 1m }
      - alertname: LegateReplicaDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, agent: acme/a }
            exp_annotations:
              summary: A replica of acme/a is out of reach, and so are its conversations.

  - interval: 1m
    input_series:
      - { series: 'legate_refusals_total{reason="HOP_LIMIT"}', values: 0+2x15 }
    alert_rule_test:
      - { alertname: LegateLoopsStopped, eval_time: 1m }
      - alertname: LegateLoopsStopped
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Agents keep calling each other in a loop. `legate audit --outcome HOP_LIMIT` shows which.

  - interval: 1m
    input_series:
      - { series: 'legate_outbox_lag_seconds{kind="export"}', values: 0+60x30 }
      - { series: 'legate_outbox_lag_seconds{kind="push"}', values: 0+60x30 }
      - { series: 'legate_outbox_lag_seconds{kind="notice"}', values: 5x30 }
    alert_rule_test:
      - { alertname: LegateOutboxBehind, eval_time: 1m }
      - alertname: LegateOutboxBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, kind: export }
            exp_annotations:
              summary: A delivery of the kind export has waited over 15 minutes. `legate push list` shows why.

  - interval: 1m
    input_series:
      - { series: 'legate_spend_total{agent="acme/a"}', values: 0+1x1500 1520+20x60 }
      - { series: 'legate_spend_total{agent="acme/b"}', values: 0+20x1561 }
    alert_rule_test:
      - { alertname: LegateSpendSurging, eval_time: 1m }
      - alertname: LegateSpendSurging
        eval_time: 26h
        exp_alerts:
          - exp_labels: { severity: warning, agent: acme/a }
            exp_annotations:
              summary: The last hour's charges at acme/a are over five times those of a usual hour.

  - interval: 1m
    input_series:
      - { series: 'legate_spans_dropped_total{instance="a"}', values: 0+9x25 }
      - { series: 'legate_spans_dropped_total{instance="b"}', values: 9x25 }
    alert_rule_test:
      - { alertname: LegateSpansDropped, eval_time: 1m }
      - alertname: LegateSpansDropped
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: info, instance: a }
            exp_annotations:
              summary: Spans do not reach the collector.
