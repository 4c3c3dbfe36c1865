# The workers start shortly before the nightly sweep, and exit after it. Between sweeps no pod holds
# a card.
#
# For each vendor, set `completions` and `parallelism` to the number of its machines, and the limit
# to the cards in one machine. If you have none of its cards, set `suspend: true`.
apiVersion: v1
kind: List
items:
  # Any ordinary pod that needs the cards takes them from a worker.
  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata:
      name: samebits-worker
    value: -10
    preemptionPolicy: Never

  - apiVersion: batch/v1
    kind: CronJob
    metadata:
      name: samebits-nvidia
    spec:
      <<: &cron
        schedule: "15 2 * * *" # a quarter of an hour before the `cron` of samebits.toml
        timeZone: Etc/UTC
        concurrencyPolicy: Forbid
        startingDeadlineSeconds: 900
      suspend: false
      jobTemplate:
        spec:
          <<: &job
            activeDeadlineSeconds: 14400 # whatever goes wrong, the cards are free again by then
            ttlSecondsAfterFinished: 86400
            completionMode: Indexed
            backoffLimitPerIndex: 2
            # When the sweep is over, this also removes the pods that still wait for a busy machine.
            successPolicy: { rules: [{ succeededCount: 1 }] }
          completions: 1
          parallelism: 1
          template:
            metadata: &metadata
              labels: &labels
                app.kubernetes.io/name: samebits-ray
                app.kubernetes.io/component: worker
            spec:
              <<: &pod
                restartPolicy: Never
                priorityClassName: samebits-worker
                automountServiceAccountToken: false
                enableServiceLinks: false
                securityContext:
                  runAsNonRoot: true
                  runAsUser: 10001
                  runAsGroup: 10001
                  fsGroup: 10001
                  seccompProfile: { type: RuntimeDefault }
                affinity:
                  podAntiAffinity: # one worker to a machine, so that its name is its own
                    requiredDuringSchedulingIgnoredDuringExecution:
                      - topologyKey: kubernetes.io/hostname
                        labelSelector: { matchLabels: *labels }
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
              tolerations:
                - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
              containers:
                - <<: &worker
                    name: ray
                    # No other Ray job runs here, so Ray need not count the cards.
                    args: [samebits-sweep-worker, --daemon=samebits:9447, samebits-ray-node, --address=samebits-head-svc:6379, --num-gpus=0]
                    env:
                      - { name: RAY_AUTH_TOKEN_PATH, value: /etc/samebits/secrets/ray-token }
                      # Devices' ids and the alerts' `hostname` are made from it.
                      - name: NODE_NAME
                        valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
                    securityContext:
                      allowPrivilegeEscalation: false
                      readOnlyRootFilesystem: true
                      capabilities: { drop: [ALL] }
                    volumeMounts:
                      - { name: secrets, mountPath: /etc/samebits/secrets, readOnly: true }
                      - { name: home, mountPath: /home/samebits }
                      - { name: tmp, mountPath: /tmp }
                      - { name: shm, mountPath: /dev/shm }
                  image: samebits-cuda
                  resources:
                    requests: { cpu: "4", memory: 16Gi }
                    limits: { memory: 64Gi, nvidia.com/gpu: 8 }

  - apiVersion: batch/v1
    kind: CronJob
    metadata:
      name: samebits-amd
    spec:
      <<: *cron
      suspend: false
      jobTemplate:
        spec:
          <<: *job
          completions: 1
          parallelism: 1
          template:
            metadata: *metadata
            spec:
              <<: *pod
              tolerations:
                - { key: amd.com/gpu, operator: Exists, effect: NoSchedule }
              containers:
                - <<: *worker
                  image: samebits-rocm
                  resources:
                    requests: { cpu: "4", memory: 16Gi }
                    limits: { memory: 64Gi, amd.com/gpu: 8 }

  # Cards under the xe driver are gpu.intel.com/xe.
  - apiVersion: batch/v1
    kind: CronJob
    metadata:
      name: samebits-intel
    spec:
      <<: *cron
      suspend: false
      jobTemplate:
        spec:
          <<: *job
          completions: 1
          parallelism: 1
          template:
            metadata: *metadata
            spec:
              <<: *pod
              tolerations:
                - { key: gpu.intel.com/i915, operator: Exists, effect: NoSchedule }
              containers:
                - <<: *worker
                  image: samebits-xpu
                  resources:
                    requests: { cpu: "4", memory: 16Gi }
                    limits: { memory: 64Gi, gpu.intel.com/i915: 8 }
