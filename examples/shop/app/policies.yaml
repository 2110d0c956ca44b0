apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-the-web-tier-reaches-redis}
spec:
  podSelector:
    matchLabels: {app: redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: web}
      ports: [{port: redis}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-the-ingress-reaches-the-web-tier}
spec:
  podSelector:
    matchLabels: {app: web}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: ingress}
      ports: [{port: http}]
