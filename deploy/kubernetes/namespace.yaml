apiVersion: v1
kind: Namespace
metadata:
  name: daskem
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Whoever reaches the scheduler or a worker can run code there, with the workers' credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-this-namespace
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
---
# The operator asks the scheduler which workers to retire.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: operator-to-scheduler
spec:
  podSelector:
    matchLabels: {dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
      ports:
        - port: 8786
        - port: 8787
