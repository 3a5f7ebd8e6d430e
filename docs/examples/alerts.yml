# Prometheus alert rules for `whyidle watch --listen`.
groups:
  - name: whyidle
    rules:
      - alert: GpuStarved
        expr: >
          rate(whyidle_gpu_idle_seconds_total{cause!="demand.wait"}[5m])
          / ignoring (cause) group_left ()
          (rate(whyidle_gpu_measured_seconds_total[5m]) > 0.5)
          > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} on {{ $labels.instance }} is idle
            {{ $value | humanizePercentage }} of the time because of {{ $labels.cause }}
      - alert: GpuOverheating
        expr: rate(whyidle_gpu_throttled_seconds_total{reason="thermal"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} is lowering its clocks for heat
      - alert: GpuUnallocated
        expr: rate(whyidle_gpu_unallocated_seconds_total[30m]) > 0.95
        for: 6h
        labels:
          severity: info
        annotations:
          summary: Nothing has used GPU {{ $labels.gpu }} on {{ $labels.instance }} for six hours
      - alert: WhyidleLosingEvents
        expr: rate(whyidle_lost_events_total[5m]) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: whyidle on {{ $labels.instance }} cannot keep up, so more idle time is unknown
