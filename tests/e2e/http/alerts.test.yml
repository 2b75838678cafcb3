# For `promtool test rules`. Each test lists every alert that fires at a time.
rule_files: [../../../deploy/alerts.yml]
evaluation_interval: 1m

tests:
  - name: down, and without its lake
    interval: 1m
    input_series:
      - { series: 'up{job="weir", instance="a"}', values: 1 0 1 0x9 }
      - { series: 'up{job="other", instance="b"}', values: 0x12 }
      - { series: 'weir_ready{instance="c"}', values: 1 0 1 0x9 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname, instance, flow) (ALERTS{alertstate="firing"})', eval_time: 4m }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="WeirDown", instance="a"}', value: 1 }
          - { labels: '{alertname="WeirNotReady", instance="c"}', value: 1 }

  - name: a failure that lasts
    interval: 1m
    input_series:
      - { series: 'weir_flow_state{flow="broken", kind="flow", state="FAILED"}', values: 1x20 }
      - { series: 'weir_flow_state{flow="mended", kind="flow", state="FAILED"}', values: 1 1 1 0x17 }
      - { series: 'weir_flow_state{flow="mended", kind="flow", state="RUNNING"}', values: 0 0 0 1x17 }
      - { series: 'weir_flow_state{flow="waits", kind="view", state="WAITING"}', values: 1x20 }
      - { series: 'weir_table_failed{flow="many", source_table="shop.public.a"}', values: 1x20 }
      - { series: 'weir_table_failed{flow="many", source_table="shop.public.b"}', values: 0x20 }
      - { series: 'weir_table_failed{flow="paused", source_table="shop.public.a"}', values: 1x20 }
      - { series: 'weir_flow_state{flow="paused", kind="flow", state="PAUSED"}', values: 1x20 }
      - { series: 'weir_flow_state{flow="frozen", kind="flow", state="REBUILDING"}', values: 1x20 }
      - { series: 'weir_flow_state{flow="live", kind="view", state="REBUILDING"}', values: 1x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - { labels: '{alertname="WeirFlowFailed", flow="broken"}', value: 1 }
          - { labels: '{alertname="WeirFlowHeldUp", flow="waits"}', value: 1 }
          - { labels: '{alertname="WeirFlowHeldUp", flow="frozen"}', value: 1 }
          - { labels: '{alertname="WeirTableFailed", flow="many"}', value: 1 }

  - name: lag, unless someone has paused the flow
    interval: 1m
    input_series:
      - { series: 'weir_flow_lag_seconds{flow="late"}', values: 0+60x20 }
      - { series: 'weir_flow_state{flow="late", kind="flow", state="PAUSED"}', values: 0x20 }
      - { series: 'weir_flow_lag_seconds{flow="paused"}', values: 0+60x20 }
      - { series: 'weir_flow_state{flow="paused", kind="flow", state="PAUSED"}', values: 1x20 }
      - { series: 'weir_flow_lag_seconds{flow="current"}', values: 2x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 10m }
    alert_rule_test:
      - alertname: WeirLagHigh
        eval_time: 12m
        exp_alerts:
          - exp_labels: { flow: late, severity: warning }
            exp_annotations:
              summary: late is 12m 0s behind.
              description: Its page in the console shows which table is late, and where the time goes.

  - name: a pause that was forgotten
    interval: 1m
    input_series:
      - { series: 'weir_flow_state{flow="forgotten", kind="flow", state="PAUSED"}', values: 1x130 }
      - { series: 'weir_flow_state{flow="resumed", kind="flow", state="PAUSED"}', values: 1x100 0x29 }
    promql_expr_test:
      - expr: *firing
        eval_time: 125m
        exp_samples:
          - { labels: '{alertname="WeirFlowPaused", flow="forgotten"}', value: 1 }

  - name: the share that is quarantined
    interval: 1m
    input_series:
      - { series: 'weir_flow_changes_read_total{flow="dirty"}', values: 0+1000x20 }
      - { series: 'weir_flow_changes_quarantined_total{flow="dirty"}', values: 0+100x20 }
      - { series: 'weir_flow_changes_read_total{flow="clean"}', values: 0+1000x20 }
      - { series: 'weir_flow_changes_quarantined_total{flow="clean"}', values: 0+10x20 }
      - { series: 'weir_flow_changes_read_total{flow="idle"}', values: 100x20 }
      - { series: 'weir_flow_changes_quarantined_total{flow="idle"}', values: 100x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WeirQuarantineRateHigh", flow="dirty"}', value: 1 }
