# Example Prometheus alerts for a fleet that runs `scx_now --metrics`.
groups:
  - name: scx_now
    rules:
      - alert: ScxNowDown
        expr: up{job="scx_now"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is back on the kernel's scheduler; see journalctl -u scx_now"
      - alert: ScxNowEjected
        expr: increase(scx_now_ejections_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The kernel ejected scx_now on {{ $labels.instance }}; scx_now --status says why"
      - alert: ScxNowRestarting
        expr: resets(scx_now_wakeups_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "scx_now keeps restarting on {{ $labels.instance }}"
      - alert: ScxNowSlowWakeups
        expr: histogram_quantile(0.99, rate(scx_now_wait_seconds_bucket[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of wake-ups on {{ $labels.instance }} wait 10 ms; run scx_now --waits"
      - alert: ScxNowStarvation
        expr: rate(scx_now_rescues_total[5m]) > 5
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Tasks on {{ $labels.instance }} run only when they are rescued"
      - alert: ScxNowQuotaTooSmall
        expr: increase(scx_now_quota_overruns_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A cpu.max on {{ $labels.instance }} holds tasks back for many seconds"
      - alert: ScxNowDegraded
        expr: increase(scx_now_degraded_total[10m]) + increase(scx_now_cgroups_untracked_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "scx_now on {{ $labels.instance }} is short of memory or past its cgroup limits"
      # In place of the usual alert on container_cpu_cfs_throttled_periods_total, since cpu.stat
      # counts no throttling under sched_ext. As there, it is counted in the cgroup whose limit ran out.
      - alert: ScxNowCgroupThrottled
        expr: >
          rate(scx_now_cgroup_throttled_seconds_total[5m])
          / (rate(scx_now_cgroup_throttled_seconds_total[5m]) + rate(scx_now_cgroup_cpu_seconds_total[5m])) > 0.25
          and scx_now_cgroup_quota_cpus
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "cpu.max holds {{ $labels.cgroup }} back for {{ $value | humanizePercentage }} of its time"
      - alert: ScxNowCgroupThrottledPeriods
        expr: >
          increase(scx_now_cgroup_throttled_periods_total[5m])
          / increase(scx_now_cgroup_periods_total[5m]) > 0.25
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "cpu.max holds {{ $labels.cgroup }} back in {{ $value | humanizePercentage }} of its periods"
      # In place of an alert on cpu.stat's throttled_usec, for services that answer requests.
      - alert: ScxNowCgroupSlowWakeups
        expr: >
          histogram_quantile(0.99, rate(scx_now_cgroup_wait_seconds_bucket{cgroup!="/"}[5m])) > 0.01
          and rate(scx_now_cgroup_wait_seconds_count[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of wake-ups in {{ $labels.cgroup }} wait 10 ms; run scx_now --top"
