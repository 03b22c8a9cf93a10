# Each rule is first quiet, then fires. Run with `promtool test rules`.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: WardwatchNoIntake fires when the last intake worker has gone
    interval: 1m
    input_series:
      - {series: 'wardwatch_lag_messages{agent="intake"}', values: 0x10 stale}
      - {series: 'wardwatch_lag_messages{agent="risk"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertname="WardwatchNoIntake",alertstate="firing"})', exp_samples: []}
      - {eval_time: 15m, expr: 'count(ALERTS{alertname="WardwatchNoIntake",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchFeedSilent fires only when every worker is silent
    interval: 1m
    input_series:
      - {series: 'wardwatch_events_total{instance="a",result="accepted"}', values: 5x100}
      - {series: 'wardwatch_events_total{instance="b",result="accepted"}', values: 0+10x40 400x60}
    promql_expr_test:
      - {eval_time: 60m, expr: 'count(ALERTS{alertname="WardwatchFeedSilent",alertstate="firing"})', exp_samples: []}
      - {eval_time: 75m, expr: 'count(ALERTS{alertname="WardwatchFeedSilent",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchLagging adds up the workers, and ignores a short burst
    interval: 1m
    input_series:
      - {series: 'wardwatch_lag_messages{agent="intake",instance="a"}', values: 9000x2 0x5 3000x20}
      - {series: 'wardwatch_lag_messages{agent="intake",instance="b"}', values: 3000x30}
    promql_expr_test:
      - {eval_time: 7m, expr: 'count(ALERTS{alertname="WardwatchLagging",alertstate="firing"})', exp_samples: []}
      - {eval_time: 20m, expr: 'count(ALERTS{alertname="WardwatchLagging",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchUnscoredAdmission fires as the wait grows
    interval: 1m
    input_series:
      - {series: 'wardwatch_oldest_unscored_seconds', values: 0+60x15}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS{alertname="WardwatchUnscoredAdmission",alertstate="firing"})', exp_samples: []}
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="WardwatchUnscoredAdmission",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchCannotScore fires on one case
    interval: 1m
    input_series:
      - {series: 'wardwatch_not_scored_total{reason="model_failed"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 9m, expr: 'count(ALERTS{alertname="WardwatchCannotScore",alertstate="firing"})', exp_samples: []}
      - {eval_time: 15m, expr: 'count(ALERTS{alertname="WardwatchCannotScore",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchUncodedAdmissions counts each patient once, however many workers report
    interval: 1m
    input_series:
      - {series: 'wardwatch_admitted_uncoded_patients{instance="a"}', values: 60x400}
      - {series: 'wardwatch_admitted_patients{coding="none",instance="a"}', values: 60x400}
      - {series: 'wardwatch_admitted_patients{coding="none",instance="b"}', values: 60x400}
      - {series: 'wardwatch_admitted_patients{coding="other",instance="a"}', values: 40x400}
    promql_expr_test:
      - {eval_time: 5h, expr: 'count(ALERTS{alertname="WardwatchUncodedAdmissions",alertstate="firing"})', exp_samples: []}
      - {eval_time: 6h10m, expr: 'count(ALERTS{alertname="WardwatchUncodedAdmissions",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchRejects fires on a share, not on a few
    interval: 1m
    input_series:
      - {series: 'wardwatch_events_total{result="accepted"}', values: 0+1000x30 30900+900x40}
      - {series: 'wardwatch_events_total{result="rejected"}', values: 0+1x30 130+100x40}
    promql_expr_test:
      - {eval_time: 29m, expr: 'count(ALERTS{alertname="WardwatchRejects",alertstate="firing"})', exp_samples: []}
      - {eval_time: 60m, expr: 'count(ALERTS{alertname="WardwatchRejects",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchFormsExpired fires on a count that was there at the first scrape
    interval: 1m
    input_series:
      - {series: 'wardwatch_expired_forms_total{instance="a"}', values: 0x10}
      - {series: 'wardwatch_expired_forms_total{instance="b"}', values: _x5 40x5}
    promql_expr_test:
      - {eval_time: 3m, expr: 'count(ALERTS{alertname="WardwatchFormsExpired",alertstate="firing"})', exp_samples: []}
      - {eval_time: 8m, expr: 'count(ALERTS{alertname="WardwatchFormsExpired",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchAlertFlood judges by the usual rate
    interval: 1m
    input_series:
      - {series: 'wardwatch_alerts_total{state="raised"}', values: 0+0.5x1560 785+5x60}
    promql_expr_test:
      - {eval_time: 26h, expr: 'count(ALERTS{alertname="WardwatchAlertFlood",alertstate="firing"})', exp_samples: []}
      - {eval_time: 27h, expr: 'count(ALERTS{alertname="WardwatchAlertFlood",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchScoreDrift waits for enough cases, and ignores the shadow model
    interval: 1m
    input_series:
      - {series: 'wardwatch_quality_drift{role="risk"}', values: NaN _x3 0.05x400 0.4x400}
      - {series: 'wardwatch_quality_drift{role="shadow"}', values: 0.9x800}
    promql_expr_test:
      - {eval_time: 6h30m, expr: 'count(ALERTS{alertname="WardwatchScoreDrift",alertstate="firing"})', exp_samples: []}
      - {eval_time: 13h, expr: 'count(ALERTS{alertname="WardwatchScoreDrift",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchPoorAccuracy waits for enough outcomes
    interval: 1m
    input_series:
      - {series: 'wardwatch_quality_auroc{role="risk"}', values: 0.55x800}
      - {series: 'wardwatch_quality_outcomes{role="risk"}', values: 12x400 40x400}
    promql_expr_test:
      - {eval_time: 6h30m, expr: 'count(ALERTS{alertname="WardwatchPoorAccuracy",alertstate="firing"})', exp_samples: []}
      - {eval_time: 13h, expr: 'count(ALERTS{alertname="WardwatchPoorAccuracy",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchModelRefused fires for one worker of two
    interval: 1m
    input_series:
      - {series: 'wardwatch_model_refused{role="risk",instance="a"}', values: 0x20}
      - {series: 'wardwatch_model_refused{role="risk",instance="b"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertname="WardwatchModelRefused",alertstate="firing"})', exp_samples: []}
      - {eval_time: 15m, expr: 'count(ALERTS{alertname="WardwatchModelRefused",alertstate="firing"})', exp_samples: [{value: 1}]}

  - name: WardwatchDashboardDown fires when the last dashboard has gone
    interval: 1m
    input_series:
      - {series: 'up{job="wardwatch-dashboard",instance="a"}', values: 0x20}
      - {series: 'up{job="wardwatch-dashboard",instance="b"}', values: 1x10 0x10}
    promql_expr_test:
      - {eval_time: 10m, expr: 'count(ALERTS{alertname="WardwatchDashboardDown",alertstate="firing"})', exp_samples: []}
      - {eval_time: 15m, expr: 'count(ALERTS{alertname="WardwatchDashboardDown",alertstate="firing"})', exp_samples: [{value: 1}]}
