# docs/monitoring.md says what to do about each alert. A cluster is one scrape job, whose name
# starts with `quorate`.
groups:
  - name: quorate
    rules:
      - alert: QuorateRefusalsHigh
        expr: sum by (job) (rate(quorate_refusals_total{status="429"}[2m])) * 60 > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} has answered more than five 429s a minute for 5 minutes.'

      - alert: QuorateRefusalsVeryHigh
        expr: sum by (job) (rate(quorate_refusals_total{status="429"}[2m])) * 60 > 30
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.job }} answers more than thirty 429s a minute.'

      - alert: QuorateUnauthorized
        expr: sum by (job, via) (rate(quorate_unauthorized_total[2m])) * 60 > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} has had more than five calls a minute with no valid token for 5 minutes, via {{ $labels.via }}.'

      # A key and its certificate may arrive a moment apart.
      - alert: QuorateReloadFailed
        expr: quorate_reload_failed == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot take its new --{{ $labels.flag }}, and runs on the old values.'

      - alert: QuorateNoQuorum
        expr: max by (job) (quorate_has_quorum) == 0
        for: 30s
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.job }} has no quorum, and answers 503 to every decision.'

      - alert: QuorateClusterDown
        expr: max by (job) (up{job=~"quorate.*"}) == 0 or absent(up{job=~"quorate.*"})
        for: 1m
        labels:
          severity: page
        annotations:
          summary: 'Prometheus reaches no node of {{ or $labels.job "any Quorate cluster" }}.'

      - alert: QuorateNodeDown
        expr: up{job=~"quorate.*"} == 0 and on (job) up == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'Prometheus cannot reach {{ $labels.instance }}.'

      - alert: QuorateNodeNotReady
        expr: quorate_has_quorum == 0 and on (job) quorate_has_quorum == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} answers 503, though its cluster has a quorum.'

      - alert: QuorateMemberMissing
        expr: min by (job, member) (quorate_member_up and on (job, instance) quorate_is_leader == 1) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'The leader of {{ $labels.job }} cannot reach {{ $labels.member }}.'

      - alert: QuorateMemberLagging
        expr: max by (job, member) (quorate_member_lag_entries and on (job, instance) quorate_is_leader == 1) > 1000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.member }} is {{ $value }} entries behind the leader of {{ $labels.job }}.'

      - alert: QuorateLeaderUnstable
        expr: max by (job) (increase(quorate_leader_changes_total[15m])) > 6
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} changed its leader more than 6 times in 15 minutes.'

      - alert: QuorateSlowSyncs
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(quorate_storage_sync_seconds_bucket[2m]))) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'More than 1% of the disk syncs at {{ $labels.instance }} take over 100 ms.'

      - alert: QuorateOverloaded
        expr: sum by (job, instance) (rate(quorate_errors_total{code="overloaded"}[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} sheds requests with 503 overloaded.'

      - alert: QuorateClockSkew
        expr: abs(quorate_clock_skew_seconds) > 2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The clock of {{ $labels.instance }} is {{ $value | printf "%.0f" }} s from cluster time.'

      # Not just the leader, whose build may lack the metric. A node that is cut off would blame all the others.
      - alert: QuorateFormatHeldBack
        expr: min by (job, member) (quorate_member_holds_format and on (job, instance) quorate_has_quorum == 1) == 1
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.member }} has kept {{ $labels.job }} from a newer format for a day.'

      - alert: QuorateStateNearCap
        expr: max by (job) (quorate_records / quorate_records_max > 0.8 or quorate_state_bytes / quorate_state_bytes_max > 0.8)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} holds {{ $value | humanizePercentage }} of its max_records or max_bytes.'

      - alert: QuorateStateAtCap
        expr: max by (job) (quorate_records / quorate_records_max > 0.98 or quorate_state_bytes / quorate_state_bytes_max > 0.98)
        labels:
          severity: page
        annotations:
          summary: '{{ $labels.job }} holds {{ $value | humanizePercentage }} of its max_records or max_bytes. At the cap, new keys get 503.'

      - alert: QuorateAccountHoldsMost
        expr: max by (job, tag) (quorate_account_state_ratio) > 0.8
        labels:
          severity: warning
        annotations:
          summary: 'The account that `quorate status` tags {{ $labels.tag }} holds {{ $value | humanizePercentage }} of a cap in {{ $labels.job }}.'

      # A segment is at most 1/32 of max_bytes, so a journal that is trimmed by size stays over 95% of it.
      - alert: QuorateJournalShort
        expr: |
          min by (job) (
            quorate_journal_reach_seconds < 0.95 * quorate_journal_keep_seconds
            and quorate_journal_bytes / quorate_journal_bytes_max > 0.95
            and on (job, instance) quorate_has_quorum == 1
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The journal of {{ $labels.job }} is at its max_bytes, and reaches back only {{ $value | humanizeDuration }}.'

      - alert: QuorateJournalIncomplete
        expr: quorate_journal_missing_bytes > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has lacked part of the journal for 30 minutes, now {{ $value | humanize1024 }}B.'

      # A node that is cut off keeps its last view, so only those with a quorum count.
      - alert: QuorateWebhookUnreachable
        expr: max by (job) (quorate_webhook_unreachable and on (job, instance) quorate_has_quorum == 1) == 1
        labels:
          severity: page
        annotations:
          summary: 'The webhook receiver of {{ $labels.job }} has failed 7 deliveries in a row.'

      # Every node counts each event, and one that restarts may count old ones again.
      - alert: QuorateWebhookDropped
        expr: min by (job) (increase(quorate_webhook_dropped_total[15m]) and on (job, instance) quorate_has_quorum == 1) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.job }} has dropped events, because its webhook outbox is full.'

  # These read the metrics of applications that use the Rust client, under any job's name.
  - name: quorate-client
    rules:
      # The 95th percentile is over 3 just when more than 5% of calls take 4 or more.
      - alert: QuorateClientRetriesHigh
        expr: |
          sum by (job) (rate(quorate_client_calls_total{attempts="4+"}[5m]))
            / sum by (job) (rate(quorate_client_calls_total{attempts!="0"}[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'More than 5% of the calls from {{ $labels.job }} to Quorate take over 3 attempts.'

      # `increase` misses a counter that is above zero at its first scrape.
      - alert: QuorateClientFailures
        expr: |
          count by (job, reason) (
            increase(quorate_client_failures_total[5m]) > 0
            or (quorate_client_failures_total > 0 unless last_over_time(quorate_client_failures_total[1h] offset 5m))
          )
        labels:
          severity: page
        annotations:
          summary: 'A call from {{ $labels.job }} to Quorate has failed for good: {{ $labels.reason }}.'
