groups:
  - name: creel
    rules:
      - alert: CreelNodeUnregistered
        expr: creel_node_registered == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} has lost its ResourceManager; see creel status"
      - alert: CreelNodeUnhealthy
        expr: creel_node_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} reports itself unhealthy; see its /health"
      - alert: CreelNodeHasWarnings
        expr: creel_node_warnings > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} cannot do all that its settings ask; see creel status"
      - alert: CreelEvictions
        expr: increase(creel_containers_finished_total{status="-102"}[30m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps handing containers back; see its page's decisions"
      - alert: CreelShuffleDiskOutOfUse
        expr: creel_shuffle_disk_healthy == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} is full, broken or hung"
      - alert: CreelShuffleReadsFail
        expr: increase(creel_shuffle_failed_reads_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} failed shuffle reads, so stages may be rerun"
      - alert: CreelShuffleHasNoWorkers
        expr: creel_master_workers == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The shuffle master at {{ $labels.instance }} has no workers"
      - alert: CreelShuffleHasNoLeader
        expr: max by (job) (creel_master_leads) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The shuffle masters of {{ $labels.job }} have no leader, and refuse new shuffles"
      - alert: CreelShuffleMasterAbsent
        expr: creel_master_absent_members > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The shuffle master at {{ $labels.instance }} misses a member of its group; see creel status"
      - alert: CreelLocalDiskOutOfUse
        expr: creel_local_disk_healthy == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.folder }} on {{ $labels.node }} is full, broken or hung"
      - alert: CreelLogUploadsFail
        expr: creel_log_uploads_failing == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} cannot upload logs; see creel status"
      - alert: CreelLogsLost
        expr: increase(creel_log_uploads_lost_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} deleted logs that it could not upload"
      - alert: CreelSlowLaunches
        expr: rate(creel_containers_launch_seconds_total[10m]) > 5 * rate(creel_containers_started_total[10m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Launches on {{ $labels.instance }} take over 5 s; look at its disks"
      - alert: CreelDownloadsFail
        expr: increase(creel_localization_failures_total[30m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps failing to download jobs' files"
