# promtool test rules tests/server/alert_cases.yml
rule_files:
  - ../../deploy/prometheus/rules.yml
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 5m
group_eval_order: [samebits-coverage, samebits-gaps]

tests:
  - name: a suspect pages at once, stays through a restart, and ends when it is cleared
    interval: 5m
    input_series:
      - series: samebits_device_suspect{job="samebits", instance="d", device="cpu:b", hostname="b"}
        values: 0 1 stale 1 0 stale
      - series: samebits_device_suspect{job="samebits", instance="d", device="cpu:a", hostname="a"}
        values: 0 0 stale 0 0 stale
      - series: up{job="samebits", instance="d"}
        values: 1 1 stale 1 1 0
    alert_rule_test:
      - {alertname: SamebitsSuspectDevice, eval_time: 0m}
      - alertname: SamebitsSuspectDevice
        eval_time: 5m
        exp_alerts: &suspect
          - exp_labels: {severity: critical, job: samebits, instance: d, device: "cpu:b", hostname: b}
            exp_annotations:
              summary: A device gives other bits than its peers.
              description: >-
                cpu:b on b gave other bits than its peers on the same inputs. Keep work off it until
                it is cleared.
              runbook: docs/guides/alerts.md#samebitssuspectdevice
      - {alertname: SamebitsSuspectDevice, eval_time: 10m, exp_alerts: *suspect}
      - {alertname: SamebitsSuspectDevice, eval_time: 20m}
      - {alertname: SamebitsSuspectDevice, eval_time: 25m}

  - name: new errors alert once each, and are silent on the next sweep
    interval: 5m
    input_series:
      - series: samebits_new_findings{schedule="nightly", config="strict", kind="nondeterministic", severity="error"}
        values: 2 0
      - series: samebits_new_findings{schedule="nightly", config="strict", kind="not_reentrant", severity="error"}
        values: 1 0
      - series: samebits_new_findings{schedule="nightly", config="strict", kind="drift", severity="error"}
        values: 4 0
      - series: samebits_new_findings{schedule="nightly", config="default", kind="drift", severity="error"}
        values: 3 0
      - series: samebits_findings{schedule="nightly", config="default", kind="drift", severity="error"}
        values: 3 3
      - series: samebits_findings{schedule="nightly", config="strict", kind="nondeterministic", severity="error"}
        values: 2 2
      # None of these alerts: another alert's, mere warnings, and someone's experiment.
      - series: samebits_new_findings{schedule="nightly", config="strict", kind="suspect_device", severity="error"}
        values: 1 1
      - series: samebits_new_findings{schedule="nightly", config="default", kind="nondeterministic", severity="warning"}
        values: 9 9
      - series: samebits_new_findings{schedule="nightly", config="default", kind="drift", severity="warning"}
        values: 9 9
      - series: samebits_new_findings{schedule="adhoc", config="strict", kind="nondeterministic", severity="error"}
        values: 9 9
      - series: samebits_new_findings{schedule="adhoc", config="strict", kind="inaccurate", severity="error"}
        values: 9 9
    alert_rule_test:
      - alertname: SamebitsDeterminismBroken
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, schedule: nightly, config: strict}
            exp_annotations:
              summary: Runs differ under a deterministic config.
              description: >-
                Schedule nightly has 3 new finding(s) of runs that differ under config strict, which
                asks for determinism.
              runbook: docs/guides/alerts.md#samebitsdeterminismbroken
      - alertname: SamebitsNewErrors
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly, kind: drift}
            exp_annotations:
              summary: A sweep found errors that it had not found before.
              description: Schedule nightly has 7 new error(s) of the kind drift.
              runbook: docs/guides/alerts.md#samebitsnewerrors
      - {alertname: SamebitsDeterminismBroken, eval_time: 5m}
      - {alertname: SamebitsNewErrors, eval_time: 5m}

  - name: peers that disagree alert, unless tuning explains it or another alert has it
    interval: 5m
    input_series:
      - series: samebits_new_peer_mismatches{schedule="nightly", severity="warning"}
        values: 1 0
      - series: samebits_new_peer_mismatches{schedule="nightly", severity="info"}
        values: 9 9
      - series: samebits_new_peer_mismatches{schedule="nightly", severity="error"}
        values: 9 9
      - series: samebits_new_peer_mismatches{schedule="adhoc", severity="warning"}
        values: 9 9
    alert_rule_test:
      - alertname: SamebitsPeersDisagree
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly}
            exp_annotations:
              summary: Peers give other bits, and no majority says which is wrong.
              description: >-
                Schedule nightly has 1 new finding(s) of peers that disagree. One of them may be
                faulty.
              runbook: docs/guides/alerts.md#samebitspeersdisagree
      - {alertname: SamebitsPeersDisagree, eval_time: 5m}

  - name: a few cases that always break are no news, and one more is news for a day
    interval: 5m
    input_series:
      - series: samebits_observations{schedule="nightly", config="default", status="ok"}
        values: 995 994x300
      - series: samebits_observations{schedule="nightly", config="default", status="error"}
        values: 5x301
      - series: samebits_observations{schedule="nightly", config="strict", status="crashed"}
        values: 0 1x300
      - series: samebits_observations{schedule="adhoc", config="default", status="ok"}
        values: 1 0x300
      - series: samebits_observations{schedule="adhoc", config="default", status="crashed"}
        values: 0 1x300
    alert_rule_test:
      - {alertname: SamebitsCoverageLost, eval_time: 0m}
      - alertname: SamebitsCoverageLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly}
            exp_annotations:
              summary: Observations broke instead of running.
              description: >-
                0.6% of the observations of schedule nightly ended in an error, a crash or a
                timeout, or were lost.
              runbook: docs/guides/alerts.md#samebitscoveragelost
      - {alertname: SamebitsCoverageLost, eval_time: 25h}
      - {alertname: SamebitsCoverageShrank, eval_time: 5m}

  - name: a large share that breaks alerts from the first sweep on
    interval: 5m
    input_series:
      - series: samebits_observations{schedule="nightly", config="default", status="ok"}
        values: 75x301
      - series: samebits_observations{schedule="nightly", config="default", status="lost"}
        values: 25x301
    alert_rule_test:
      - alertname: SamebitsCoverageLost
        eval_time: 0m
        exp_alerts: &much_lost
          - exp_labels: {severity: warning, schedule: nightly}
            exp_annotations:
              summary: Observations broke instead of running.
              runbook: docs/guides/alerts.md#samebitscoveragelost
              description: >-
                25% of the observations of schedule nightly ended in an error, a crash or a timeout,
                or were lost.
      - {alertname: SamebitsCoverageLost, eval_time: 25h, exp_alerts: *much_lost}

  - name: an upgrade that makes cases unsupported is no pass
    interval: 5m
    input_series:
      - series: samebits_observations{schedule="nightly", config="default", status="ok"}
        values: 80 78 40
      - series: samebits_observations{schedule="nightly", config="default", status="refused"}
        values: 20 22 20
      - series: samebits_observations{schedule="nightly", config="default", status="unsupported"}
        values: 0 0 40
      - series: samebits_observations{schedule="adhoc", config="default", status="ok"}
        values: 1 0 0
      - series: samebits_observations{schedule="adhoc", config="default", status="refused"}
        values: 0 1 1
    alert_rule_test:
      - {alertname: SamebitsCoverageShrank, eval_time: 5m}
      - alertname: SamebitsCoverageShrank
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly}
            exp_annotations:
              summary: Cases that used to run are now refused or unsupported.
              description: >-
                The share of the observations of schedule nightly that are refused or unsupported
                has risen to 60%.
              runbook: docs/guides/alerts.md#samebitscoverageshrank

  - name: a node that goes away is one alert
    interval: 5m
    input_series:
      - series: samebits_device_absent{device="cpu:b", hostname="b", vendor="cpu"}
        values: 1 stale
      - series: samebits_device_absent{device="nvidia:GPU-1", hostname="b", vendor="nvidia", device_uuid="GPU-1"}
        values: 1 stale
    alert_rule_test:
      - alertname: SamebitsDeviceAbsent
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, hostname: b}
            exp_annotations:
              summary: A schedule did not find a device that it expected.
              description: 2 device(s) of b are absent.
              runbook: docs/guides/alerts.md#samebitsdeviceabsent
      - {alertname: SamebitsDeviceAbsent, eval_time: 5m}

  - name: problems
    interval: 5m
    input_series:
      - series: samebits_sweep_problems{schedule="nightly"}
        values: 0 2
      - series: samebits_sweep_problems{schedule="adhoc"}
        values: 1 1
    alert_rule_test:
      - {alertname: SamebitsSweepProblems, eval_time: 0m}
      - alertname: SamebitsSweepProblems
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly}
            exp_annotations:
              summary: A sweep left something unexamined.
              description: >-
                The newest sweep of schedule nightly has 2 problem(s), such as a card that torch
                cannot see.
              runbook: docs/guides/alerts.md#samebitssweepproblems

  - name: a failure alerts unless the next sweep soon succeeds
    interval: 5m
    input_series:
      - series: samebits_sweep_failed{schedule="nightly"}
        values: 1 1 1 1
      - series: samebits_sweep_failed{schedule="hourly"}
        values: 1 1 0 0
      - series: samebits_sweep_failed{schedule="adhoc"}
        values: 1 1 1 1
    alert_rule_test:
      - {alertname: SamebitsSweepFailed, eval_time: 5m}
      - alertname: SamebitsSweepFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: nightly}
            exp_annotations:
              summary: A scheduled sweep could not be done.
              description: The last sweep of schedule nightly failed or was rejected.
              runbook: docs/guides/alerts.md#samebitssweepfailed

  - name: each schedule is stale by its own deadline, until it is removed
    interval: 5m
    input_series:
      - series: samebits_sweep_deadline_timestamp_seconds{schedule="hourly"}
        values: 600x6 stale
      - series: samebits_sweep_deadline_timestamp_seconds{schedule="weekly"}
        values: 600000x7
    alert_rule_test:
      - {alertname: SamebitsSweepStale, eval_time: 20m}
      - alertname: SamebitsSweepStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, schedule: hourly}
            exp_annotations:
              summary: A schedule has stopped giving results.
              description: >-
                Schedule hourly is 20m 0s past its deadline. Its silence says nothing about the
                fleet.
              runbook: docs/guides/alerts.md#samebitssweepstale
      - {alertname: SamebitsSweepStale, eval_time: 35m}

  - name: settings that stay broken
    interval: 5m
    input_series:
      - series: samebits_settings_reload_successful
        values: 0 0 0 0 1
    alert_rule_test:
      - alertname: SamebitsSettingsReloadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The daemon refused its new settings.
              description: The old settings are still in force, and a restart would fail.
              runbook: docs/guides/alerts.md#samebitssettingsreloadfailed
      - {alertname: SamebitsSettingsReloadFailed, eval_time: 20m}

  - name: a Ray that stays away, and not one that restarts
    interval: 5m
    input_series:
      - series: samebits_ray_up
        values: 0 1 0 0 0 0 1
    alert_rule_test:
      - {alertname: SamebitsRayDown, eval_time: 0m}
      - alertname: SamebitsRayDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The daemon cannot reach Ray.
              description: No sweep can run, and the metrics describe older ones.
              runbook: docs/guides/alerts.md#samebitsraydown
      - {alertname: SamebitsRayDown, eval_time: 30m}

  - name: a daemon that stays down pages, and so does a target that vanished
    interval: 5m
    input_series:
      - series: up{job="samebits", instance="d:9447"}
        values: 0 1 0 0 stale
      - series: up{job="another", instance="e"}
        values: 0x6
    alert_rule_test:
      - {alertname: SamebitsDaemonDown, eval_time: 0m}
      - {alertname: SamebitsDaemonDown, eval_time: 5m}
      - alertname: SamebitsDaemonDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: samebits, instance: "d:9447"}
            exp_annotations:
              summary: Prometheus cannot scrape samebits.
              description: d:9447 gives no metrics, so no other alert of samebits can fire.
              runbook: docs/guides/alerts.md#samebitsdaemondown
      - alertname: SamebitsDaemonDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, job: samebits}
            exp_annotations:
              summary: Prometheus cannot scrape samebits.
              runbook: docs/guides/alerts.md#samebitsdaemondown
              description: The daemon gives no metrics, so no other alert of samebits can fire.
