# promtool test rules tests/server/join_cases.yml
rule_files:
  - ../../deploy/prometheus/rules.yml

tests:
  - name: cards with several interpreters, partitions, tiles and pods
    interval: 1m
    input_series:
      - {values: "1", series: 'samebits_device_info{device="cpu:a", hostname="a", vendor="cpu"}'}
      - {values: "1", series: 'samebits_device_info{device="n1", hostname="a", vendor="nvidia", device_uuid="GPU-1"}'}
      - {values: "1", series: 'samebits_device_info{device="n1@next", hostname="a", vendor="nvidia", device_uuid="GPU-1", interpreter="next"}'}
      - {values: "1", series: 'samebits_device_info{device="n2", hostname="a", vendor="nvidia", device_uuid="GPU-2"}'}
      - {values: "1", series: 'samebits_device_info{device="mig1", hostname="a", vendor="nvidia", device_uuid="MIG-1", pci_bus_id="00000000:3B:00.0"}'}
      - {values: "1", series: 'samebits_device_info{device="mig2", hostname="a", vendor="nvidia", device_uuid="MIG-2", pci_bus_id="00000000:3B:00.0"}'}
      - {values: "1", series: 'samebits_device_info{device="mig3", hostname="b", vendor="nvidia", device_uuid="MIG-3", pci_bus_id="00000000:3B:00.0"}'}
      - {values: "1", series: 'samebits_device_info{device="a1", hostname="c", vendor="amd", serial_number="S1"}'}
      - {values: "1", series: 'samebits_device_info{device="a1@next", hostname="c", vendor="amd", serial_number="S1", interpreter="next"}'}
      - {values: "1", series: 'samebits_device_info{device="a2", hostname="c", vendor="amd", serial_number="S2"}'}
      - {values: "1", series: 'samebits_device_info{device="no serial", hostname="c", vendor="amd"}'}
      - {values: "1", series: 'samebits_device_info{device="tile0", hostname="d", vendor="intel", pci_address="0000:29:00.0"}'}
      - {values: "1", series: 'samebits_device_info{device="tile1", hostname="d", vendor="intel", pci_address="0000:29:00.0"}'}
      - {values: "1", series: 'samebits_device_info{device="i2", hostname="e", vendor="intel", pci_address="0000:29:00.0"}'}
      # The same device from a second daemon, as during a rolling update.
      - {values: "1", series: 'samebits_device_info{device="n2", hostname="a", vendor="nvidia", device_uuid="GPU-2", instance="new"}'}
      - {values: "0", series: 'samebits_device_suspect{device="n2", instance="new"}'}

      - {values: "1", series: 'samebits_device_suspect{device="cpu:a"}'}
      - {values: "0", series: 'samebits_device_suspect{device="n1"}'}
      - {values: "1", series: 'samebits_device_suspect{device="n1@next"}'}
      - {values: "0", series: 'samebits_device_suspect{device="n2"}'}
      - {values: "0", series: 'samebits_device_suspect{device="mig1"}'}
      - {values: "1", series: 'samebits_device_suspect{device="mig2"}'}
      - {values: "1", series: 'samebits_device_suspect{device="a1"}'}
      - {values: "0", series: 'samebits_device_suspect{device="a1@next"}'}
      - {values: "0", series: 'samebits_device_suspect{device="tile0"}'}
      - {values: "1", series: 'samebits_device_suspect{device="tile1"}'}
      - {values: "0", series: 'samebits_device_suspect{device="i2"}'}

      - {values: "61", series: 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-1", device="nvidia0", Hostname="a", pci_bus_id="00000000:17:00.0", pod="x"}'}
      - {values: "61", series: 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-1", device="nvidia0", Hostname="a", pci_bus_id="00000000:17:00.0", pod="y"}'}
      - {values: "62", series: 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-2", device="nvidia1", Hostname="a"}'}
      - {values: "63", series: 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-3", Hostname="a", pci_bus_id="00000000:3B:00.0", GPU_I_ID="1"}'}
      - {values: "63", series: 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-3", Hostname="a", pci_bus_id="00000000:3B:00.0", GPU_I_ID="2"}'}
      - {values: "64", series: 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-4", hostname="b", pci_bus_id="00000000:3B:00.0", GPU_I_ID="1"}'}
      - {values: "71", series: 'gpu_junction_temperature{serial_number="S1", hostname="c", gpu_partition_id="0"}'}
      - {values: "0", series: 'gpu_junction_temperature{serial_number="S1", hostname="c", gpu_partition_id="1"}'}
      - {values: "72", series: 'amd_gpu_junction_temperature{serial_number="S2", hostname="c"}'}
      - {values: "99", series: 'gpu_junction_temperature{hostname="c"}'}
      - {values: "80", series: 'xpum_temperature_celsius{node="d", pci_bdf="0000:29:00.0", location="gpu", sub_dev="0"}'}
      - {values: "81", series: 'xpum_temperature_celsius{node="d", pci_bdf="0000:29:00.0", location="gpu", sub_dev="1"}'}
      - {values: "99", series: 'xpum_temperature_celsius{node="d", pci_bdf="0000:29:00.0", location="mem", sub_dev="1"}'}
      - {values: "82", series: 'hw_temperature_celsius{node="e", pci_bdf="0000:29:00.0", hw_sensor_location="gpu"}'}

      - {values: "1", series: 'DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS{UUID="GPU-2", Hostname="a"}'}
      - {values: "2", series: 'DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS{UUID="GPU-4", Hostname="b", pci_bus_id="00000000:3B:00.0"}'}
      - {values: "3", series: 'gpu_ecc_uncorrect_total{serial_number="S1"}'}
      - {values: "0", series: 'amd_gpu_ecc_uncorrect_total{serial_number="S2"}'}
      - {values: "5", series: 'xpum_cache_errors_total{node="e", pci_bdf="0000:29:00.0", type="uncorrectable"}'}
      - {values: "99", series: 'xpum_cache_errors_total{node="e", pci_bdf="0000:29:00.0", type="correctable"}'}

    promql_expr_test:
      - expr: sum by (device) (device:samebits_temperature_celsius:max)
        exp_samples:
          - {labels: '{device="n1"}', value: 61}
          - {labels: '{device="n1@next"}', value: 61}
          - {labels: '{device="n2"}', value: 62}
          - {labels: '{device="mig1"}', value: 63}
          - {labels: '{device="mig2"}', value: 63}
          - {labels: '{device="mig3"}', value: 64}
          - {labels: '{device="a1"}', value: 71}
          - {labels: '{device="a1@next"}', value: 71}
          - {labels: '{device="a2"}', value: 72}
          - {labels: '{device="tile0"}', value: 81}
          - {labels: '{device="tile1"}', value: 81}
          - {labels: '{device="i2"}', value: 82}
      - expr: sum by (device) (device:samebits_uncorrectable_errors:max)
        exp_samples:
          - {labels: '{device="n2"}', value: 1}
          - {labels: '{device="mig3"}', value: 2}
          - {labels: '{device="a1"}', value: 3}
          - {labels: '{device="a1@next"}', value: 3}
          - {labels: '{device="a2"}', value: 0}
          - {labels: '{device="i2"}', value: 5}
      - expr: card:samebits_suspect:max + 0
        exp_samples:
          - {labels: '{vendor="nvidia", UUID="GPU-1"}', value: 1}
          - {labels: '{vendor="nvidia", UUID="GPU-2"}', value: 0}
          - {labels: '{vendor="nvidia", hostname="a", pci_bus_id="00000000:3B:00.0"}', value: 1}
          - {labels: '{vendor="amd", serial_number="S1"}', value: 1}
          - {labels: '{vendor="intel", node="d", pci_bdf="0000:29:00.0"}', value: 1}
          - {labels: '{vendor="intel", node="e", pci_bdf="0000:29:00.0"}', value: 0}
      # The example in docs/reference/metrics.md.
      - expr: count by (pod) (DCGM_FI_DEV_GPU_TEMP and on (UUID) card:samebits_suspect:max == 1)
        exp_samples:
          - {labels: '{pod="x"}', value: 1}
          - {labels: '{pod="y"}', value: 1}
