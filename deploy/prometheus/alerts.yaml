# They expect the nodes' admin listeners to be scraped as the job "legate".
groups:
  - name: legate
    rules:
      - alert: LegateDown
        expr: up{job="legate"} == 0 or absent(up{job="legate"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A node cannot be scraped.

      - alert: LegateStoreNotWritable
        expr: legate_store_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The store takes no writes, so new calls are refused.

      - alert: LegateCommitsSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(legate_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of commits take over 250 ms.

      - alert: LegateOverloaded
        expr: sum by (instance) (rate(legate_refusals_total{reason="OVERLOADED"}[5m])) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Calls are refused as OVERLOADED. The refusal names the limit.

      - alert: LegateAgentFailing
        expr: |
          sum by (agent) (rate(legate_calls_total{outcome=~"failed|error|AGENT_UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
            / sum by (agent) (rate(legate_run_duration_seconds_count[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 10% of the runs at {{ $labels.agent }} fail.

      - alert: LegateReplicaDown
        expr: max by (agent) (legate_replicas_down) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A replica of {{ $labels.agent }} is out of reach, and so are its conversations.

      - alert: LegateLoopsStopped
        expr: sum(increase(legate_refusals_total{reason=~"HOP_LIMIT|ALREADY_IN_CHAIN"}[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Agents keep calling each other in a loop. `legate audit --outcome HOP_LIMIT` shows which.

      # Pushes are left out: any caller can name a webhook that is down.
      - alert: LegateOutboxBehind
        expr: max by (kind) (legate_outbox_lag_seconds{kind!="push"}) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A delivery of the kind {{ $labels.kind }} has waited over 15 minutes. `legate push list` shows why.

      - alert: LegateSpendSurging
        expr: |
          sum by (agent) (increase(legate_spend_total[1h])) > 10
            and sum by (agent) (rate(legate_spend_total[1h])) > 5 * sum by (agent) (rate(legate_spend_total[1d] offset 1h))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The last hour's charges at {{ $labels.agent }} are over five times those of a usual hour.

      - alert: LegateSpansDropped
        expr: rate(legate_spans_dropped_total[5m]) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: Spans do not reach the collector.
