# Alerts. docs/guides/alerts.md says what to do about each. Load rules.yml too.
#
# Those about a sweep's results have no `for`: the daemon has judged already, and the metrics do
# not change until its next sweep.
groups:
  - name: samebits-findings
    rules:
      # It may fire for days, so a restart of the daemon must not resolve it and page again.
      - alert: SamebitsSuspectDevice
        expr: |
          samebits_device_suspect == 1
          or (last_over_time(samebits_device_suspect[15m]) == 1 unless on (job, instance) up == 1)
        labels:
          severity: critical
        annotations:
          summary: A device gives other bits than its peers.
          description: >-
            {{ $labels.device }} on {{ $labels.hostname }} gave other bits than its peers on the
            same inputs. Keep work off it until it is cleared.
          runbook: docs/guides/alerts.md#samebitssuspectdevice

      # These two kinds are errors only under a config that promises determinism.
      - alert: SamebitsDeterminismBroken
        expr: |
          sum without (kind, severity) (
            samebits_new_findings{
              schedule!="adhoc", severity="error", kind=~"nondeterministic|not_reentrant"
            }
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: Runs differ under a deterministic config.
          description: >-
            Schedule {{ $labels.schedule }} has {{ $value }} new finding(s) of runs that differ
            under config {{ $labels.config }}, which asks for determinism.
          runbook: docs/guides/alerts.md#samebitsdeterminismbroken

      # One alert for all configs, since a bad kernel is usually wrong under each.
      - alert: SamebitsNewErrors
        expr: |
          sum without (config, severity) (
            samebits_new_findings{
              schedule!="adhoc", severity="error",
              kind!~"nondeterministic|not_reentrant|suspect_device"
            }
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: A sweep found errors that it had not found before.
          description: >-
            Schedule {{ $labels.schedule }} has {{ $value }} new error(s) of the kind
            {{ $labels.kind }}.
          runbook: docs/guides/alerts.md#samebitsnewerrors

      # The one warning that alerts: with two peers, this is all that a flipped low bit causes.
      - alert: SamebitsPeersDisagree
        expr: samebits_new_peer_mismatches{schedule!="adhoc", severity="warning"} > 0
        labels:
          severity: warning
        annotations:
          summary: Peers give other bits, and no majority says which is wrong.
          description: >-
            Schedule {{ $labels.schedule }} has {{ $value }} new finding(s) of peers that disagree.
            One of them may be faulty.
          runbook: docs/guides/alerts.md#samebitspeersdisagree

  - name: samebits-gaps
    rules:
      # A few cases may always break, as some of OpInfo's do. Only a rise in those is news.
      - alert: SamebitsCoverageLost
        expr: |
          schedule:samebits_broken:ratio{schedule!="adhoc"} > 0.01
          or schedule:samebits_broken:ratio{schedule!="adhoc"}
            > 1.1 * min_over_time(schedule:samebits_broken:ratio[1d])
        labels:
          severity: warning
        annotations:
          summary: Observations broke instead of running.
          description: >-
            {{ $value | humanizePercentage }} of the observations of schedule
            {{ $labels.schedule }} ended in an error, a crash or a timeout, or were lost.
          runbook: docs/guides/alerts.md#samebitscoveragelost

      - alert: SamebitsCoverageShrank
        expr: |
          schedule:samebits_refused_or_unsupported:ratio{schedule!="adhoc"}
          > min_over_time(schedule:samebits_refused_or_unsupported:ratio[1d]) + 0.05
        labels:
          severity: warning
        annotations:
          summary: Cases that used to run are now refused or unsupported.
          description: >-
            The share of the observations of schedule {{ $labels.schedule }} that are refused or
            unsupported has risen to {{ $value | humanizePercentage }}.
          runbook: docs/guides/alerts.md#samebitscoverageshrank

      - alert: SamebitsDeviceAbsent
        expr: count without (device, device_uuid, vendor) (samebits_device_absent == 1)
        labels:
          severity: warning
        annotations:
          summary: A schedule did not find a device that it expected.
          description: "{{ $value }} device(s) of {{ $labels.hostname }} are absent."
          runbook: docs/guides/alerts.md#samebitsdeviceabsent

      - alert: SamebitsSweepProblems
        expr: samebits_sweep_problems{schedule!="adhoc"} > 0
        labels:
          severity: warning
        annotations:
          summary: A sweep left something unexamined.
          description: >-
            The newest sweep of schedule {{ $labels.schedule }} has {{ $value }} problem(s), such
            as a card that torch cannot see.
          runbook: docs/guides/alerts.md#samebitssweepproblems

  - name: samebits-daemon
    rules:
      - alert: SamebitsSweepFailed
        expr: samebits_sweep_failed{schedule!="adhoc"} == 1
        for: 15m # a daemon that was restarted in the middle of a sweep may be catching up
        labels:
          severity: warning
        annotations:
          summary: A scheduled sweep could not be done.
          description: The last sweep of schedule {{ $labels.schedule }} failed or was rejected.
          runbook: docs/guides/alerts.md#samebitssweepfailed

      - alert: SamebitsSweepStale
        expr: time() - samebits_sweep_deadline_timestamp_seconds > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A schedule has stopped giving results.
          description: >-
            Schedule {{ $labels.schedule }} is {{ $value | humanizeDuration }} past its deadline.
            Its silence says nothing about the fleet.
          runbook: docs/guides/alerts.md#samebitssweepstale

      - alert: SamebitsSettingsReloadFailed
        expr: samebits_settings_reload_successful == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The daemon refused its new settings.
          description: The old settings are still in force, and a restart would fail.
          runbook: docs/guides/alerts.md#samebitssettingsreloadfailed

      - alert: SamebitsRayDown
        expr: samebits_ray_up == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The daemon cannot reach Ray.
          description: No sweep can run, and the metrics describe older ones.
          runbook: docs/guides/alerts.md#samebitsraydown

      - alert: SamebitsDaemonDown
        expr: up{job="samebits"} == 0 or absent(up{job="samebits"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot scrape samebits.
          description: >-
            {{ or $labels.instance "The daemon" }} gives no metrics, so no other alert of samebits
            can fire.
          runbook: docs/guides/alerts.md#samebitsdaemondown
