# Runs `samebits gate check` on each node every hour: see docs/reference/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: samebits-gate

resources:
  - daemon-set.yaml

configMapGenerator:
  - name: samebits-gate
    files:
      - samebits.json

# Your build of ../Dockerfile, with the golden folder copied to /etc/samebits/golden.
images:
  - { name: samebits-gate, newName: registry.invalid/samebits-gate, newTag: 0.1.0 }
