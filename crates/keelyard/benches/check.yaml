apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: routes.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Route, plural: routes}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, required: [service], properties: {service: {type: string}, weight: {type: integer}}}
# Each application
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, labels: {team: shop, app: NAME}}
spec:
  replicas: 2
  selector: {matchLabels: {team: shop, app: NAME}}
  template:
    metadata: {labels: {team: shop, app: NAME}}
    spec:
      serviceAccountName: NAME
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: main
          image: registry.example.com/NAME:1
          args: [--listen, ":8080"]
          env: [{name: MODE, value: live}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /ready, port: http}}
          resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 128Mi}}
          volumeMounts: [{name: settings, mountPath: /etc/app}, {name: data, mountPath: /data}]
      volumes: [{name: settings, configMap: {name: NAME}}, {name: data, persistentVolumeClaim: {claimName: NAME}}]
---
apiVersion: v1
kind: Service
metadata: {name: NAME}
spec: {selector: {team: shop, app: NAME}, ports: [{port: 80, targetPort: http}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: NAME-exporter}
spec:
  selector: {matchLabels: {team: shop, app: NAME-exporter}}
  template:
    metadata: {labels: {team: shop, app: NAME-exporter}}
    spec:
      hostNetwork: true
      containers: [{name: main, image: registry.example.com/exporter:1, ports: [{name: metrics, containerPort: PORT}]}]
---
apiVersion: v1
kind: Service
metadata: {name: NAME-exporter}
spec: {selector: {team: shop, app: NAME-exporter}, ports: [{port: 9100, targetPort: metrics}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: NAME}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: NAME}
data: {mode: live, settings.yaml: "listen: 8080\n"}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: NAME}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: NAME}
spec: {minAvailable: 1, selector: {matchLabels: {team: shop, app: NAME}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: NAME}
spec: {minReplicas: 2, maxReplicas: 4, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: NAME}}
---
apiVersion: example.com/v1
kind: Route
metadata: {name: NAME}
spec: {service: NAME, weight: 1}
