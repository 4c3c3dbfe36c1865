# It needs the Prometheus operator and the Secret `samebits`: see docs/guides/fleet.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: samebits

resources:
  - namespace.yaml
  - daemon.yaml
  - ray-head.yaml
  - workers.yaml
  - network-policy.yaml
  - service-monitor.yaml

configMapGenerator:
  - name: samebits-settings
    files:
      - samebits.toml

# Where you pushed the builds of ../Dockerfile. The domain `invalid` never resolves, so until then
# nobody else's image can be pulled in their place.
images:
  - { name: samebits-cpu, newName: registry.invalid/samebits-cpu, newTag: 0.1.0 }
  - { name: samebits-cuda, newName: registry.invalid/samebits-cuda, newTag: 0.1.0 }
  - { name: samebits-rocm, newName: registry.invalid/samebits-rocm, newTag: 0.1.0 }
  - { name: samebits-xpu, newName: registry.invalid/samebits-xpu, newTag: 0.1.0 }
