# Recording rules. docs/reference/metrics.md describes them.
groups:
  # alerts.yml and the dashboards read these.
  - name: samebits-coverage
    rules:
      - record: schedule:samebits_broken:ratio
        expr: |
          sum without (config, status) (samebits_observations{status=~"error|crashed|timeout|lost"})
          / (sum without (config, status) (samebits_observations) > 0)

      - record: schedule:samebits_refused_or_unsupported:ratio
        expr: |
          sum without (config, status) (samebits_observations{status=~"refused|unsupported"})
          / (sum without (config, status) (samebits_observations) > 0)

  # A card is several devices when it is partitioned, or swept under several interpreters. An
  # exporter has several series for it too: by tile, partition or pod. So each join first takes
  # the `max` of its other side.
  - name: samebits-exporters
    rules:
      # Each device, with just the labels by which its vendor's exporter knows its card.
      - record: device:samebits_exporter_labels:info
        expr: |
          max by (device, vendor, UUID) (
            label_join(
              samebits_device_info{vendor="nvidia", device_uuid=~"GPU-.+"},
              "UUID", "", "device_uuid"
            )
          )
          or max by (device, vendor, hostname, pci_bus_id) (
            samebits_device_info{vendor="nvidia", pci_bus_id!=""}
          )
          or max by (device, vendor, serial_number) (
            samebits_device_info{vendor="amd", serial_number!=""}
          )
          or max by (device, vendor, node, pci_bdf) (
            label_join(
              label_join(
                samebits_device_info{vendor="intel", pci_address!=""}, "node", "", "hostname"
              ),
              "pci_bdf", "", "pci_address"
            )
          )

      # One series for each card: 1 if any of its devices is suspect.
      - record: card:samebits_suspect:max
        expr: |
          max without (device) (
            device:samebits_exporter_labels:info
            * on (device) group_left max by (device) (samebits_device_suspect)
          )

      # NVIDIA's exporter calls the node `Hostname` or `hostname`, and AMD's may add `amd_` to its
      # names, by version. Intel's XPU Manager 2 has other names than its first.
      - record: device:samebits_temperature_celsius:max
        expr: |
          max by (device, vendor) (
            max by (UUID) (DCGM_FI_DEV_GPU_TEMP{UUID!=""})
              * on (UUID) group_right device:samebits_exporter_labels:info
            or max by (hostname, pci_bus_id) (
              label_replace(DCGM_FI_DEV_GPU_TEMP{pci_bus_id!=""}, "hostname", "$1", "Hostname", "(.+)")
            ) * on (hostname, pci_bus_id) group_right device:samebits_exporter_labels:info
            or max by (serial_number) (
              gpu_junction_temperature{serial_number!=""}
              or amd_gpu_junction_temperature{serial_number!=""}
            ) * on (serial_number) group_right device:samebits_exporter_labels:info
            or max by (node, pci_bdf) (
              xpum_temperature_celsius{location="gpu", pci_bdf!=""}
              or hw_temperature_celsius{hw_sensor_location="gpu", pci_bdf!=""}
            ) * on (node, pci_bdf) group_right device:samebits_exporter_labels:info
          )

      # What each exporter counts by default: remapped rows, ECC errors, and cache errors.
      - record: device:samebits_uncorrectable_errors:max
        expr: |
          max by (device, vendor) (
            max by (UUID) (DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS{UUID!=""})
              * on (UUID) group_right device:samebits_exporter_labels:info
            or max by (hostname, pci_bus_id) (
              label_replace(
                DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS{pci_bus_id!=""},
                "hostname", "$1", "Hostname", "(.+)"
              )
            ) * on (hostname, pci_bus_id) group_right device:samebits_exporter_labels:info
            or max by (serial_number) (
              gpu_ecc_uncorrect_total{serial_number!=""}
              or amd_gpu_ecc_uncorrect_total{serial_number!=""}
            ) * on (serial_number) group_right device:samebits_exporter_labels:info
            or max by (node, pci_bdf) (
              xpum_cache_errors_total{type="uncorrectable", pci_bdf!=""}
            ) * on (node, pci_bdf) group_right device:samebits_exporter_labels:info
          )
