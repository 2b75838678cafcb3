# Alert rules for Prometheus, which scrapes Weir as the job "weir". The thresholds are a start: set your own.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Weir at {{ $labels.instance }} does not answer, or refuses the password.
          description: Its databases keep their logs for it meanwhile, which takes their disks.

      - alert: WeirNotReady
        expr: weir_ready == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Weir at {{ $labels.instance }} cannot reach its lake.
          description: No flow commits until it can. Its log has the store's error.

      - alert: WeirFlowFailed
        expr: weir_flow_state{state="FAILED"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.flow }} has failed.
          description: The console and SHOW FLOWS have the error and its fix. Weir keeps trying.

      - alert: WeirTableFailed
        expr: weir_table_failed == 1 unless ignoring (table, source_table, kind, state) weir_flow_state{state="PAUSED"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source_table }} in the flow {{ $labels.flow }} has failed, or cannot start."
          description: The console and SHOW FLOW TABLES have the error and its fix.

      - alert: WeirFlowHeldUp
        expr: weir_flow_state{state=~"DELAYED|WAITING"} == 1 or weir_flow_state{kind="flow", state="REBUILDING"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.flow }} is {{ $labels.state }}.
          description: Its table is falling behind. The console says why.

      - alert: WeirFlowPaused
        expr: weir_flow_state{state="PAUSED"} == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The flow {{ $labels.flow }} is still paused.
          description: Postgres keeps its log for it, which fills a disk. Other sources drop changes in time.

      # A flow that is meant to sync less often needs a larger threshold.
      - alert: WeirLagHigh
        expr: weir_flow_lag_seconds > 300 unless ignoring (kind, state) weir_flow_state{state="PAUSED"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.flow }} is {{ $value | humanizeDuration }} behind."
          description: Its page in the console shows which table is late, and where the time goes.

      - alert: WeirQuarantineRateHigh
        expr: rate(weir_flow_changes_quarantined_total[15m]) / rate(weir_flow_changes_read_total[15m]) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.flow }} quarantines {{ $value | humanizePercentage }} of its changes."
          description: The console's quarantine has the rows by rule, to repair and replay.
