apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: samebits
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: samebits }
  endpoints:
    - port: http
      path: /metrics
      interval: 30s
      relabelings:
        - { action: replace, targetLabel: job, replacement: samebits } # the alerts look for it
        # With the pod's name or address in them, a restart would make every series and alert new.
        - { action: replace, targetLabel: instance, replacement: samebits }
        - { action: labeldrop, regex: pod|container }
