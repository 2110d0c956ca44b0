apiVersion: apps/v1
kind: Deployment
metadata: {name: external-dns}
spec:
  selector:
    matchLabels: {app: external-dns}
  template:
    metadata:
      labels: {app: external-dns}
    spec:
      containers: [{name: main, image: "registry.example.com/external-dns:1"}]
