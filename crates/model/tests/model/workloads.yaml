# Every field that the ledger reads, and nothing that clashes.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: default, labels: &labels {app.kubernetes.io/name: agent}}
spec:
  selector: {matchLabels: *labels}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}
  template:
    metadata: {labels: *labels}
    spec:
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}]
      initContainers:
        - {name: setup, image: a, restartPolicy: Always, ports: [{containerPort: 9001, protocol: UDP}]}
      containers:
        - name: main
          image: a
          args: [--port, "9000"]
          env: [{name: A, value: "1"}]
          ports: [{containerPort: 9000, hostPort: 9000, hostIP: 127.0.0.1}]
          livenessProbe: {httpGet: {host: localhost, port: 9002}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway}
spec:
  replicas: 1
  selector: {matchLabels: {app: gateway}}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 1}}
  template:
    metadata: {labels: {app: gateway}}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: keelyard.io/pool, operator: In, values: [workers]}]
                matchFields: [{key: metadata.name, operator: NotIn, values: [workers-1]}]
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, namespaces: [default], labelSelector: {matchLabels: {app: gateway}}}
      containers: [{name: main, image: b, ports: [{containerPort: 80, hostPort: 8443}]}]
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80, nodePort: 30080}]}}
  - apiVersion: v1
    kind: Service
    metadata: {name: agent}
    spec: {selector: {app.kubernetes.io/name: agent}, ports: [{port: 443, targetPort: 9000}]}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: gateway}
    spec: {minAvailable: 50%, selector: {matchExpressions: [{key: app, operator: In, values: [gateway]}]}}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    metadata: {name: agent}
    webhooks:
      - name: agent.example.com
        clientConfig: {service: {name: agent, namespace: default}}
        rules: [{apiGroups: [""], operations: [CREATE], resources: [pods]}]
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: nightly, annotations: {note: "1"}}
    spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: c, image: c, ports: [{hostPort: 7000}]}]}}}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: one}, spec: {nodeName: control-1, containers: [{name: c, image: c}]}}
