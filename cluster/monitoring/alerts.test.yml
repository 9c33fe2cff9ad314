# promtool test rules cluster/monitoring/alerts.test.yml
#
# Each job is a case of its own, so an alert that fires for a job not listed fails the test.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: 429s add up over nodes and limits
    interval: 1m
    input_series:
      - {series: 'quorate_refusals_total{job="six", instance="a", limit="x", status="429"}', values: 0+3x10}
      - {series: 'quorate_refusals_total{job="six", instance="b", limit="y", status="429"}', values: 0+3x10}
      - {series: 'quorate_refusals_total{job="four", instance="a", limit="x", status="429"}', values: 0+4x10}
      - {series: 'quorate_refusals_total{job="four", instance="a", limit="z", status="413"}', values: 0+99x10}
      - {series: 'quorate_refusals_total{job="spike", instance="a", limit="x", status="429"}', values: 0 0 0 29 58+0x6}
      - {series: 'quorate_refusals_total{job="flood", instance="a", limit="x", status="429"}', values: 0+0x7 31+31x2}
    alert_rule_test:
      - {eval_time: 5m, alertname: QuorateRefusalsHigh}
      - eval_time: 9m
        alertname: QuorateRefusalsHigh
        exp_alerts:
          - exp_labels: {job: six, severity: warning}
            exp_annotations: {summary: six has answered more than five 429s a minute for 5 minutes.}
      - {eval_time: 4m, alertname: QuorateRefusalsVeryHigh}
      - eval_time: 9m
        alertname: QuorateRefusalsVeryHigh
        exp_alerts:
          - exp_labels: {job: flood, severity: page}
            exp_annotations: {summary: flood answers more than thirty 429s a minute.}

  - name: a lost quorum pages, and one node without it warns
    interval: 30s
    input_series:
      - {series: 'quorate_has_quorum{job="lost", instance="a"}', values: 1 0+0x9}
      - {series: 'quorate_has_quorum{job="lost", instance="b"}', values: 1 0+0x9}
      - {series: 'quorate_has_quorum{job="split", instance="a"}', values: 1+0x10}
      - {series: 'quorate_has_quorum{job="split", instance="b"}', values: 1 0+0x9}
      - {series: 'quorate_has_quorum{job="election", instance="a"}', values: 1 1 0 1+0x7}
    alert_rule_test:
      - eval_time: 1m
        alertname: QuorateNoQuorum
        exp_alerts:
          - exp_labels: {job: lost, severity: page}
            exp_annotations: {summary: "lost has no quorum, and answers 503 to every decision."}
      - {eval_time: 2m, alertname: QuorateNodeNotReady}
      - eval_time: 3m
        alertname: QuorateNodeNotReady
        exp_alerts:
          - exp_labels: {job: split, instance: b, severity: warning}
            exp_annotations: {summary: "b answers 503, though its cluster has a quorum."}

  - name: a silent cluster pages, and a silent node warns
    interval: 1m
    input_series:
      - {series: 'up{job="quorate-all", instance="a"}', values: 0+0x5}
      - {series: 'up{job="quorate-all", instance="b"}', values: 0+0x5}
      - {series: 'up{job="quorate", instance="a"}', values: 1+0x5}
      - {series: 'up{job="quorate", instance="b"}', values: 0+0x5}
      - {series: 'up{job="quorate", instance="restarted"}', values: 1 1 1 0 1 1}
      - {series: 'up{job="other", instance="a"}', values: 0+0x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: QuorateClusterDown
        exp_alerts:
          - exp_labels: {job: quorate-all, severity: page}
            exp_annotations: {summary: Prometheus reaches no node of quorate-all.}
      - eval_time: 3m
        alertname: QuorateNodeDown
        exp_alerts:
          - exp_labels: {job: quorate, instance: b, severity: warning}
            exp_annotations: {summary: Prometheus cannot reach b.}

  - name: having no target at all pages
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="a"}', values: 1+0x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: QuorateClusterDown
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: Prometheus reaches no node of any Quorate cluster.}

  - name: only the leader's view of members counts, through a change of leader
    interval: 1m
    input_series:
      - {series: 'quorate_is_leader{job="q", instance="a"}', values: 1 1 0+0x5}
      - {series: 'quorate_is_leader{job="q", instance="b"}', values: 0 0 1+0x5}
      - {series: 'quorate_is_leader{job="q", instance="c"}', values: 0+0x7}
      - {series: 'quorate_member_up{job="q", instance="a", member="n3"}', values: 0+0x7}
      - {series: 'quorate_member_up{job="q", instance="b", member="n3"}', values: 0+0x7}
      - {series: 'quorate_member_up{job="q", instance="b", member="n1"}', values: 1+0x7}
      - {series: 'quorate_member_up{job="q", instance="c", member="n1"}', values: 0+0x7}
      - {series: 'quorate_member_lag_entries{job="q", instance="a", member="n2"}', values: 5000+0x7}
      - {series: 'quorate_member_lag_entries{job="q", instance="a", member="n3"}', values: 1001 1001 stale}
      - {series: 'quorate_member_lag_entries{job="q", instance="b", member="n3"}', values: _ _ 2000+0x5}
      - {series: 'quorate_member_lag_entries{job="q", instance="b", member="n1"}', values: _ _ 1000+0x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: QuorateMemberMissing}
      - eval_time: 2m
        alertname: QuorateMemberMissing
        exp_alerts:
          - exp_labels: {job: q, member: n3, severity: warning}
            exp_annotations: {summary: The leader of q cannot reach n3.}
      - {eval_time: 4m, alertname: QuorateMemberLagging}
      - eval_time: 7m
        alertname: QuorateMemberLagging
        exp_alerts:
          - exp_labels: {job: q, member: n3, severity: warning}
            exp_annotations: {summary: n3 is 2000 entries behind the leader of q.}

  - name: a rolling restart is not an unstable leader
    interval: 1m
    input_series:
      - {series: 'quorate_leader_changes_total{job="rolling", instance="a"}', values: 1+1x5 6+0x9}
      - {series: 'quorate_leader_changes_total{job="rolling", instance="b"}', values: 1+1x5 6+0x9}
      - {series: 'quorate_leader_changes_total{job="unstable", instance="a"}', values: 1+1x7 8+0x7}
    alert_rule_test:
      - eval_time: 15m
        alertname: QuorateLeaderUnstable
        exp_alerts:
          - exp_labels: {job: unstable, severity: warning}
            exp_annotations: {summary: unstable changed its leader more than 6 times in 15 minutes.}

  - name: slow syncs are judged node by node, and an idle node has none
    interval: 1m
    input_series:
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="slow", le="0.1"}', values: 0+980x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="slow", le="0.25"}', values: 0+1000x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="slow", le="+Inf"}', values: 0+1000x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="quick", le="0.1"}', values: 0+995x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="quick", le="0.25"}', values: 0+1000x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="quick", le="+Inf"}', values: 0+1000x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="idle", le="0.1"}', values: 0+0x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="idle", le="0.25"}', values: 9+0x10}
      - {series: 'quorate_storage_sync_seconds_bucket{job="q", instance="idle", le="+Inf"}', values: 9+0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: QuorateSlowSyncs}
      - eval_time: 7m
        alertname: QuorateSlowSyncs
        exp_alerts:
          - exp_labels: {job: q, instance: slow, severity: warning}
            exp_annotations: {summary: More than 1% of the disk syncs at slow take over 100 ms.}

  - name: lasting overload warns, and bad requests do not
    interval: 1m
    input_series:
      - {series: 'quorate_errors_total{job="q", instance="a", code="overloaded"}', values: 1+1x10}
      - {series: 'quorate_errors_total{job="q", instance="b", code="overloaded"}', values: 1 500+0x9}
      - {series: 'quorate_errors_total{job="q", instance="b", code="invalid_json"}', values: 1+9x10}
    alert_rule_test:
      - eval_time: 7m
        alertname: QuorateOverloaded
        exp_alerts:
          - exp_labels: {job: q, instance: a, severity: warning}
            exp_annotations: {summary: a sheds requests with 503 overloaded.}

  - name: a clock may be wrong either way
    interval: 1m
    input_series:
      - {series: 'quorate_clock_skew_seconds{job="q", instance="ahead"}', values: 3+0x6}
      - {series: 'quorate_clock_skew_seconds{job="q", instance="behind"}', values: -60+0x6}
      - {series: 'quorate_clock_skew_seconds{job="q", instance="near"}', values: 1.5+0x6}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuorateClockSkew}
      - eval_time: 5m
        alertname: QuorateClockSkew
        exp_alerts:
          - exp_labels: {job: q, instance: ahead, severity: warning}
            exp_annotations: {summary: The clock of ahead is 3 s from cluster time.}
          - exp_labels: {job: q, instance: behind, severity: warning}
            exp_annotations: {summary: The clock of behind is 60 s from cluster time.}

  - name: state warns near its cap, and pages at it
    interval: 1m
    input_series:
      - {series: 'quorate_records{job="q", instance="a"}', values: 80 81+0x5 99}
      - {series: 'quorate_records_max{job="q", instance="a"}', values: 100+0x7}
    alert_rule_test:
      - {eval_time: 5m, alertname: QuorateStateNearCap}
      - eval_time: 6m
        alertname: QuorateStateNearCap
        exp_alerts:
          - exp_labels: {job: q, severity: warning}
            exp_annotations: {summary: q holds 81% of its max_records or max_bytes.}
      - {eval_time: 6m, alertname: QuorateStateAtCap}
      - eval_time: 7m
        alertname: QuorateStateAtCap
        exp_alerts:
          - exp_labels: {job: q, severity: page}
            exp_annotations: {summary: "q holds 99% of its max_records or max_bytes. At the cap, new keys get 503."}

  - name: bytes count as records do, and the account that holds them is named
    interval: 1m
    input_series:
      - {series: 'quorate_records{job="q", instance="a"}', values: 1+0x2}
      - {series: 'quorate_records_max{job="q", instance="a"}', values: 100+0x2}
      - {series: 'quorate_state_bytes{job="q", instance="a"}', values: 80 99}
      - {series: 'quorate_state_bytes_max{job="q", instance="a"}', values: 100+0x2}
      - {series: 'quorate_account_state_ratio{job="q", instance="a", tag="9f3c61d2"}', values: 0.8 0.9}
    alert_rule_test:
      - {eval_time: 0m, alertname: QuorateAccountHoldsMost}
      - eval_time: 1m
        alertname: QuorateAccountHoldsMost
        exp_alerts:
          - exp_labels: {job: q, severity: warning, tag: 9f3c61d2}
            exp_annotations: {summary: "The account that `quorate status` tags 9f3c61d2 holds 90% of a cap in q."}
      - eval_time: 1m
        alertname: QuorateStateAtCap
        exp_alerts:
          - exp_labels: {job: q, severity: page}
            exp_annotations: {summary: "q holds 99% of its max_records or max_bytes. At the cap, new keys get 503."}

  - name: an unreachable receiver pages once for a cluster, until it returns
    interval: 1m
    input_series:
      - {series: 'quorate_webhook_unreachable{job="q", instance="a"}', values: 0 1 1 0}
      - {series: 'quorate_webhook_unreachable{job="q", instance="b"}', values: 0 1 1 0}
      - {series: 'quorate_webhook_unreachable{job="q", instance="cut-off"}', values: 0 1 1 1}
      - {series: 'quorate_has_quorum{job="q", instance="a"}', values: 1 1 1 1}
      - {series: 'quorate_has_quorum{job="q", instance="b"}', values: 1 1 1 1}
      - {series: 'quorate_has_quorum{job="q", instance="cut-off"}', values: 1 1 0 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: QuorateWebhookUnreachable}
      - eval_time: 1m
        alertname: QuorateWebhookUnreachable
        exp_alerts:
          - exp_labels: {job: q, severity: page}
            exp_annotations: {summary: The webhook receiver of q has failed 7 deliveries in a row.}
      - {eval_time: 3m, alertname: QuorateWebhookUnreachable}

  - name: a format that is held back for a day warns, and an upgrade of hours does not
    interval: 2m
    input_series:
      - {series: 'quorate_member_holds_format{job="held", instance="a", member="n2"}', values: 0+0x750}
      - {series: 'quorate_member_holds_format{job="held", instance="a", member="n3"}', values: 1+0x750}
      - {series: 'quorate_member_holds_format{job="moved", instance="a", member="n3"}', values: 1+0x600 0+0x150}
      - {series: 'quorate_member_holds_format{job="cut", instance="a", member="n3"}', values: 1+0x750}
      - {series: 'quorate_has_quorum{job="held", instance="a"}', values: 1+0x750}
      - {series: 'quorate_has_quorum{job="moved", instance="a"}', values: 1+0x750}
      - {series: 'quorate_has_quorum{job="cut", instance="a"}', values: 0+0x750}
    alert_rule_test:
      - {eval_time: 23h, alertname: QuorateFormatHeldBack}
      - eval_time: 25h
        alertname: QuorateFormatHeldBack
        exp_alerts:
          - exp_labels: {job: held, member: n3, severity: warning}
            exp_annotations: {summary: n3 has kept held from a newer format for a day.}

  - name: a journal is short when its size, and not its age, limits its reach
    interval: 1m
    input_series:
      - {series: 'quorate_journal_bytes{job="trimmed", instance="a"}', values: 980+0x20}
      - {series: 'quorate_journal_bytes_max{job="trimmed", instance="a"}', values: 1000+0x20}
      - {series: 'quorate_journal_reach_seconds{job="trimmed", instance="a"}', values: 864000+0x20}
      - {series: 'quorate_journal_keep_seconds{job="trimmed", instance="a"}', values: 3456000+0x20}
      - {series: 'quorate_has_quorum{job="trimmed", instance="a"}', values: 1+0x20}
      - {series: 'quorate_journal_bytes{job="young", instance="a"}', values: 500+0x20}
      - {series: 'quorate_journal_bytes_max{job="young", instance="a"}', values: 1000+0x20}
      - {series: 'quorate_journal_reach_seconds{job="young", instance="a"}', values: 864000+0x20}
      - {series: 'quorate_journal_keep_seconds{job="young", instance="a"}', values: 3456000+0x20}
      - {series: 'quorate_has_quorum{job="young", instance="a"}', values: 1+0x20}
      - {series: 'quorate_journal_bytes{job="enough", instance="a"}', values: 980+0x20}
      - {series: 'quorate_journal_bytes_max{job="enough", instance="a"}', values: 1000+0x20}
      - {series: 'quorate_journal_reach_seconds{job="enough", instance="a"}', values: 3456000+0x20}
      - {series: 'quorate_journal_keep_seconds{job="enough", instance="a"}', values: 3456000+0x20}
      - {series: 'quorate_has_quorum{job="enough", instance="a"}', values: 1+0x20}
      - {series: 'quorate_journal_bytes{job="raised", instance="a"}', values: 980+0x20}
      - {series: 'quorate_journal_bytes_max{job="raised", instance="a"}', values: 1000+0x10 2000+0x9}
      - {series: 'quorate_journal_reach_seconds{job="raised", instance="a"}', values: 864000+0x20}
      - {series: 'quorate_journal_keep_seconds{job="raised", instance="a"}', values: 3456000+0x20}
      - {series: 'quorate_has_quorum{job="raised", instance="a"}', values: 1+0x20}
      - {series: 'quorate_journal_bytes{job="cut", instance="a"}', values: 980+0x20}
      - {series: 'quorate_journal_bytes_max{job="cut", instance="a"}', values: 1000+0x20}
      - {series: 'quorate_journal_reach_seconds{job="cut", instance="a"}', values: 864000+0x20}
      - {series: 'quorate_journal_keep_seconds{job="cut", instance="a"}', values: 3456000+0x20}
      - {series: 'quorate_has_quorum{job="cut", instance="a"}', values: 0+0x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: QuorateJournalShort}
      - eval_time: 16m
        alertname: QuorateJournalShort
        exp_alerts:
          - exp_labels: {job: trimmed, severity: warning}
            exp_annotations: {summary: "The journal of trimmed is at its max_bytes, and reaches back only 10d 0h 0m 0s."}

  - name: a new member has half an hour to fetch the journal
    interval: 1m
    input_series:
      - {series: 'quorate_journal_missing_bytes{job="stuck", instance="a"}', values: 0+0x35}
      - {series: 'quorate_journal_missing_bytes{job="stuck", instance="b"}', values: 8388608+0x35}
      - {series: 'quorate_journal_missing_bytes{job="fetched", instance="a"}', values: 2000-100x20 0+0x14}
    alert_rule_test:
      - {eval_time: 29m, alertname: QuorateJournalIncomplete}
      - eval_time: 31m
        alertname: QuorateJournalIncomplete
        exp_alerts:
          - exp_labels: {job: stuck, instance: b, severity: warning}
            exp_annotations: {summary: "b has lacked part of the journal for 30 minutes, now 8MiB."}

  - name: one dropped event warns, and a restart after old ones does not
    interval: 1m
    input_series:
      - {series: 'quorate_webhook_dropped_total{job="full", instance="a"}', values: 0 0 1+0x20}
      - {series: 'quorate_webhook_dropped_total{job="full", instance="b"}', values: 0 0 1+0x20}
      - {series: 'quorate_webhook_dropped_total{job="full", instance="down"}', values: 0 0 stale}
      - {series: 'quorate_webhook_dropped_total{job="restart", instance="a"}', values: 9+0x22}
      - {series: 'quorate_webhook_dropped_total{job="restart", instance="b"}', values: 9 0 9+0x20}
      - {series: 'quorate_has_quorum{job="full", instance="a"}', values: 1+0x22}
      - {series: 'quorate_has_quorum{job="full", instance="b"}', values: 1+0x22}
      - {series: 'quorate_has_quorum{job="full", instance="down"}', values: 1 1 stale}
      - {series: 'quorate_has_quorum{job="restart", instance="a"}', values: 1+0x22}
      - {series: 'quorate_has_quorum{job="restart", instance="b"}', values: 1 0 1+0x20}
    alert_rule_test:
      - {eval_time: 1m, alertname: QuorateWebhookDropped}
      - eval_time: 2m
        alertname: QuorateWebhookDropped
        exp_alerts:
          - exp_labels: {job: full, severity: warning}
            exp_annotations: {summary: "full has dropped events, because its webhook outbox is full."}
      - {eval_time: 18m, alertname: QuorateWebhookDropped}

  - name: attempts are judged at the 95th percentile, over an application's instances
    interval: 1m
    input_series:
      - {series: 'quorate_client_calls_total{job="six", instance="a", call="check", attempts="1"}', values: 0+94x10}
      - {series: 'quorate_client_calls_total{job="six", instance="b", call="confirm", attempts="4+"}', values: 0+6x10}
      - {series: 'quorate_client_calls_total{job="four", instance="a", call="check", attempts="3"}', values: 0+96x10}
      - {series: 'quorate_client_calls_total{job="four", instance="a", call="check", attempts="4+"}', values: 0+4x10}
      - {series: 'quorate_client_calls_total{job="idle", instance="a", call="check", attempts="4+"}', values: 7+0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: QuorateClientRetriesHigh}
      - eval_time: 7m
        alertname: QuorateClientRetriesHigh
        exp_alerts:
          - exp_labels: {job: six, severity: warning}
            exp_annotations: {summary: More than 5% of the calls from six to Quorate take over 3 attempts.}

  - name: a single final failure pages, even at a counter's first scrape
    interval: 1m
    input_series:
      - {series: 'quorate_client_failures_total{job="rise", instance="a", reason="unavailable"}', values: 0+0x19 1+0x10}
      - {series: 'quorate_client_failures_total{job="new", instance="a", reason="unauthorized"}', values: _x20 1+0x10}
      - {series: 'quorate_client_failures_total{job="new", instance="a", reason="unavailable"}', values: _x20 0+0x10}
      - {series: 'quorate_client_failures_total{job="unscraped", instance="a", reason="ended"}', values: 4+0x4 _x15 4+0x10}
      - {series: 'quorate_client_failures_total{job="restart", instance="a", reason="ended"}', values: 4+0x19 0+0x10}
    alert_rule_test:
      - {eval_time: 19m, alertname: QuorateClientFailures}
      - eval_time: 20m
        alertname: QuorateClientFailures
        exp_alerts:
          - exp_labels: {job: rise, reason: unavailable, severity: page}
            exp_annotations: {summary: "A call from rise to Quorate has failed for good: unavailable."}
          - exp_labels: {job: new, reason: unauthorized, severity: page}
            exp_annotations: {summary: "A call from new to Quorate has failed for good: unauthorized."}
      - {eval_time: 26m, alertname: QuorateClientFailures}

  - name: a run of 401s warns for its way in, and a burst or a trickle does not
    interval: 1m
    input_series:
      - {series: 'quorate_unauthorized_total{job="run", instance="a", via="grpc"}', values: 0+3x15}
      - {series: 'quorate_unauthorized_total{job="run", instance="b", via="grpc"}', values: 0+3x15}
      - {series: 'quorate_unauthorized_total{job="run", instance="a", via="api"}', values: 0+4x15}
      - {series: 'quorate_unauthorized_total{job="burst", instance="a", via="api"}', values: 0 0 900+0x13}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuorateUnauthorized}
      - eval_time: 8m
        alertname: QuorateUnauthorized
        exp_alerts:
          - exp_labels: {job: run, via: grpc, severity: warning}
            exp_annotations: {summary: "run has had more than five calls a minute with no valid token for 5 minutes, via grpc."}

  - name: a file that stays bad warns, and one that is mended soon does not
    interval: 1m
    input_series:
      - {series: 'quorate_reload_failed{job="q", instance="a", flag="admin-token-file"}', values: 0 1+0x8 0}
      - {series: 'quorate_reload_failed{job="q", instance="a", flag="certs"}', values: 0 1 1 0+0x7}
    alert_rule_test:
      - {eval_time: 5m, alertname: QuorateReloadFailed}
      - eval_time: 6m
        alertname: QuorateReloadFailed
        exp_alerts:
          - exp_labels: {job: q, instance: a, flag: admin-token-file, severity: warning}
            exp_annotations: {summary: "a cannot take its new --admin-token-file, and runs on the old values."}
      - {eval_time: 10m, alertname: QuorateReloadFailed}
