rule_files: [../../docs/examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      # GPU 0 is starved for half of each minute. GPU 1 waits for requests, which is no starvation.
      - series: whyidle_gpu_idle_seconds_total{instance="a", gpu="0", cause="storage.disk"}
        values: 0+30x30
      - series: whyidle_gpu_idle_seconds_total{instance="a", gpu="0", cause="trainer.launch"}
        values: 0+1x30
      - series: whyidle_gpu_idle_seconds_total{instance="a", gpu="1", cause="demand.wait"}
        values: 0+50x30
      - series: whyidle_gpu_measured_seconds_total{instance="a", gpu="0"}
        values: 0+60x30
      - series: whyidle_gpu_measured_seconds_total{instance="a", gpu="1"}
        values: 0+60x30
      - series: whyidle_gpu_throttled_seconds_total{instance="a", gpu="1", reason="thermal"}
        values: 0+30x30
    promql_expr_test:
      - expr: count by (alertname, gpu, cause) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - labels: '{alertname="GpuStarved", gpu="0", cause="storage.disk"}'
            value: 1
          - labels: '{alertname="GpuOverheating", gpu="1"}'
            value: 1
