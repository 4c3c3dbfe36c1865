apiVersion: v1
kind: Namespace
metadata:
  name: samebits-gate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: samebits-gate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: samebits-gate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-problem-detector" }
subjects:
  - { kind: ServiceAccount, name: samebits-gate, namespace: samebits-gate }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: samebits-gate
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: samebits-gate }
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: samebits-gate
      enableServiceLinks: false
      # With NVIDIA_VISIBLE_DEVICES below, the pod sees the cards, and other pods can still have them.
      runtimeClassName: nvidia
      nodeSelector: { nvidia.com/gpu.present: "true" }
      tolerations:
        - { operator: Exists, effect: NoSchedule } # a cordoned node is checked after its repair
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      # A plug-in runs in the detector's container, so the detector moves into the one with torch.
      initContainers:
        - name: copy-detector
          image: registry.k8s.io/node-problem-detector/node-problem-detector:v0.8.20
          command: [cp, /node-problem-detector, /detector/]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: detector, mountPath: /detector }
      containers:
        - name: detector
          image: samebits-gate
          args: [/detector/node-problem-detector, --config.custom-plugin-monitor=/config/samebits.json, --port=0, --prometheus-port=0]
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 32Gi }
          securityContext: *confined
          volumeMounts:
            - { name: detector, mountPath: /detector, readOnly: true }
            - { name: config, mountPath: /config, readOnly: true }
            - { name: home, mountPath: /home/samebits }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: samebits-gate } }
        - { name: detector, emptyDir: {} }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
