# The scheduler's and executors' ports have neither TLS nor a login, so only Weir's own pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir-scheduler
spec:
  podSelector:
    matchLabels: {app: weir, role: scheduler}
  # It connects to nobody.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app: weir, role: run}}
        - podSelector: {matchLabels: {app: weir, role: executor}}
      ports: [{port: 50050}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weir-executor
spec:
  podSelector:
    matchLabels: {app: weir, role: executor}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app: weir, role: run}}
      ports: [{port: 50051}]
