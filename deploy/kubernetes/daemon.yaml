apiVersion: apps/v1
kind: Deployment
metadata:
  name: samebits
spec:
  # Never two at once: both would fire the schedules.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: samebits }
  template:
    metadata:
      labels: { app.kubernetes.io/name: samebits }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be variables named SAMEBITS_*
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: samebits
          image: samebits-cpu
          args: [samebits, serve, --settings=/etc/samebits/settings/samebits.toml, --log-format=json]
          env:
            - { name: RAY_AUTH_MODE, value: token }
            - { name: RAY_AUTH_TOKEN_PATH, value: /etc/samebits/secrets/ray-token }
            # For `kubectl exec deploy/samebits -- samebits ...`
            - { name: SAMEBITS_TLS_CA, value: /etc/samebits/secrets/tls.crt }
            - { name: SAMEBITS_TOKEN_FILE, value: /etc/samebits/secrets/operator-token }
          ports:
            - { name: grpc, containerPort: 7447 }
            - { name: http, containerPort: 9447 }
          # None of these depends on Ray: results and metrics are served without it.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 120 # a new release may first migrate the store
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 5
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/samebits/settings, readOnly: true }
            - { name: secrets, mountPath: /etc/samebits/secrets, readOnly: true }
            - { name: store, mountPath: /var/lib/samebits }
            - { name: home, mountPath: /home/samebits }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          configMap: { name: samebits-settings }
        - name: secrets
          secret:
            secretName: samebits
            defaultMode: 288 # 0440
            items:
              - { key: tls.crt, path: tls.crt }
              - { key: tls.key, path: tls.key }
              - { key: operator-token, path: operator-token }
              - { key: read-token, path: read-token }
              - { key: ray-token, path: ray-token }
        - name: store
          persistentVolumeClaim: { claimName: samebits-store }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: samebits-store
spec:
  accessModes: [ReadWriteOnce] # of a block device: SQLite is not safe on NFS
  resources:
    requests: { storage: 50Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: samebits
  labels: { app.kubernetes.io/name: samebits }
spec:
  selector: { app.kubernetes.io/name: samebits }
  ports:
    - { name: grpc, port: 7447, targetPort: grpc, appProtocol: tls }
    - { name: http, port: 9447, targetPort: http, appProtocol: tcp } # both plain HTTP and TLS
