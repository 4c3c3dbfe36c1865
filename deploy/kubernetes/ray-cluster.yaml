# For each vendor, set `replicas` to the number of its machines (0 if none), and both the limit and
# --num-gpus to the cards in one machine. A card that no pod is given is never swept.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: samebits
  annotations:
    # Run `args` as written. The command that KubeRay would make lets Ray call out.
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: 2.61.0

  # Its CPU freezes the inputs, makes the references, and is the reference device.
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        automountServiceAccountToken: false
        enableServiceLinks: false
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          seccompProfile: { type: RuntimeDefault }
        volumes: &volumes
          - name: secrets
            secret:
              secretName: samebits
              defaultMode: 288 # 0440
              items:
                - { key: ray-token, path: ray-token }
          - { name: home, emptyDir: {} }
          - { name: tmp, emptyDir: {} }
        containers:
          - name: ray
            image: samebits-cpu
            args: [samebits-ray-node, --head, --port=6379, --ray-client-server-port=10001, --include-dashboard=false, --no-monitor, --num-gpus=0]
            env:
              - { name: RAY_AUTH_MODE, value: token }
              - { name: RAY_AUTH_TOKEN_PATH, value: /etc/samebits/secrets/ray-token }
              - name: MACHINE
                valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
              # A worker on the same machine has the plain name.
              - { name: NODE_NAME, value: $(MACHINE).ray-head }
            ports: # KubeRay makes the Service samebits-head-svc from these
              - { name: gcs-server, containerPort: 6379 }
              - { name: client, containerPort: 10001 }
            # KubeRay's own probes need Ray's dashboard, which the image leaves out.
            readinessProbe:
              tcpSocket: { port: 10001 }
            livenessProbe:
              tcpSocket: { port: 6379 }
              initialDelaySeconds: 60
              failureThreshold: 12
            resources:
              requests: { cpu: "4", memory: 8Gi }
              limits: { memory: 16Gi }
            securityContext: &container-security
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: { drop: [ALL] }
            volumeMounts: &mounts
              - { name: secrets, mountPath: /etc/samebits/secrets, readOnly: true }
              - { name: home, mountPath: /home/samebits }
              - { name: tmp, mountPath: /tmp }

  workerGroupSpecs:
    - groupName: nvidia
      replicas: 1
      minReplicas: 0
      maxReplicas: 1000
      rayStartParams: {}
      template:
        spec: &worker-pod
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *pod-security
          volumes: *volumes
          affinity:
            podAntiAffinity: # one worker to a machine, so that its name is its own
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: { ray.io/cluster: samebits, ray.io/node-type: worker }
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
          containers:
            - &worker
              name: ray
              image: samebits-cuda
              args: [samebits-ray-node, --address=samebits-head-svc:6379, --node-manager-port=6380, --num-gpus=8]
              resources:
                requests: { cpu: "4", memory: 16Gi }
                limits: { memory: 64Gi, nvidia.com/gpu: 8 }
              env:
                # KubeRay copies these to the container that waits for the head.
                - { name: RAY_AUTH_MODE, value: token }
                - { name: RAY_AUTH_TOKEN_PATH, value: /etc/samebits/secrets/ray-token }
                # Devices' ids and the alerts' `hostname` are made from it. A pod's name would change.
                - name: NODE_NAME
                  valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
              readinessProbe:
                tcpSocket: { port: 6380 }
              livenessProbe:
                tcpSocket: { port: 6380 }
                initialDelaySeconds: 60
                failureThreshold: 12
              securityContext: *container-security
              volumeMounts: *mounts

    - groupName: amd
      replicas: 1
      minReplicas: 0
      maxReplicas: 1000
      rayStartParams: {}
      template:
        spec:
          <<: *worker-pod
          tolerations:
            - { key: amd.com/gpu, operator: Exists, effect: NoSchedule }
          containers:
            - <<: *worker
              image: samebits-rocm
              args: [samebits-ray-node, --address=samebits-head-svc:6379, --node-manager-port=6380, --num-gpus=8]
              resources:
                requests: { cpu: "4", memory: 16Gi }
                limits: { memory: 64Gi, amd.com/gpu: 8 }

    # Cards under the xe driver are gpu.intel.com/xe.
    - groupName: intel
      replicas: 1
      minReplicas: 0
      maxReplicas: 1000
      rayStartParams: {}
      template:
        spec:
          <<: *worker-pod
          tolerations:
            - { key: gpu.intel.com/i915, operator: Exists, effect: NoSchedule }
          containers:
            - <<: *worker
              image: samebits-xpu
              args: [samebits-ray-node, --address=samebits-head-svc:6379, --node-manager-port=6380, --num-gpus=8]
              resources:
                requests: { cpu: "4", memory: 16Gi }
                limits: { memory: 64Gi, gpu.intel.com/i915: 8 }
