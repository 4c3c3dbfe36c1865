groups:
  - name: samebits
    rules:
      - alert: SamebitsSuspectDevice
        expr: samebits_device_suspect == 1
        labels:
          severity: critical
