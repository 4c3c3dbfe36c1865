# Whoever can use Ray runs code on every node, and Ray's traffic is not encrypted. So nothing enters
# or leaves a pod here but DNS, and what the policies below allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-dns
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
      ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: samebits-ray }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: # on any port, since Ray picks them as it goes
        - podSelector:
            matchLabels: { app.kubernetes.io/name: samebits-ray }
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: samebits }
      ports:
        - port: 10001
  egress:
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: samebits-ray }
    - to: # a worker asks whether the sweep has ended
        - podSelector:
            matchLabels: { app.kubernetes.io/name: samebits }
      ports:
        - port: 9447
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daemon
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: samebits }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: # the workers, and Prometheus' namespace
        - podSelector:
            matchLabels: { app.kubernetes.io/component: worker }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports:
        - port: 9447
    - from:
        - namespaceSelector:
            matchLabels: { samebits-client: "true" }
      ports:
        - port: 7447
        - port: 9447
  egress:
    - to:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: samebits-ray, app.kubernetes.io/component: head }
      ports:
        - port: 10001
