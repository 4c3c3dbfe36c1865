# Ray's head. Its CPU freezes the inputs, makes the references, and is the reference device.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: samebits-head
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: samebits-ray
      app.kubernetes.io/component: head
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: ray
          image: samebits-cpu
          args: [samebits-ray-node, --head, --port=6379, --ray-client-server-port=10001, --include-dashboard=false, --no-monitor, --num-gpus=0]
          env:
            - { name: RAY_AUTH_TOKEN_PATH, value: /etc/samebits/secrets/ray-token }
            - name: MACHINE
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            # A worker on the same machine has the plain name.
            - { name: NODE_NAME, value: $(MACHINE).ray-head }
          readinessProbe:
            tcpSocket: { port: 10001 }
          livenessProbe:
            tcpSocket: { port: 6379 }
            initialDelaySeconds: 60
            failureThreshold: 12
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 16Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /etc/samebits/secrets, readOnly: true }
            - { name: home, mountPath: /home/samebits }
            - { name: tmp, mountPath: /tmp }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: secrets
          secret:
            secretName: samebits
            defaultMode: 288 # 0440
            items:
              - { key: ray-token, path: ray-token }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: shm, emptyDir: { medium: Memory } } # for Ray's object store
---
apiVersion: v1
kind: Service
metadata:
  name: samebits-head-svc
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: samebits-ray
    app.kubernetes.io/component: head
  ports:
    - { name: gcs-server, port: 6379 }
    - { name: client, port: 10001 }
