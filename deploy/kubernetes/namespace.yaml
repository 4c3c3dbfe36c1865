apiVersion: v1
kind: Namespace
metadata:
  name: samebits
  labels:
    pod-security.kubernetes.io/enforce: restricted
