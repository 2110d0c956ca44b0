apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data:
  index.cgi: |
    #!/bin/sh
    # A POST places an order. Any request shows how many there are.
    if [ "$REQUEST_METHOD" = POST ]; then added=1; else added=0; fi
    orders=$(printf 'INCRBY orders %s\r\nQUIT\r\n' "$added" | nc -w 3 redis 6379 | sed -n 's/^:\([0-9]*\).*/\1/p')
    if [ -z "$orders" ]; then
      printf 'Status: 503 Service Unavailable\r\n\r\nThe database does not answer.\n'
      exit
    fi
    printf 'Content-Type: text/html\r\n\r\n'
    echo '<form method="post" action="/cgi-bin/index.cgi"><button>Order a keel</button></form>'
    echo "<p>Orders so far: $orders</p>"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      securityContext: {runAsUser: 65534, runAsGroup: 65534}
      # BusyBox's httpd ignores SIGTERM, so it keeps serving for this long while the ingress stops routing to it.
      terminationGracePeriodSeconds: 3
      containers:
        - name: web
          image: localhost/keelyard/toolbox:1
          command: [httpd, -f, -p, "8000", -h, /www]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          volumeMounts: [{name: page, mountPath: /www/cgi-bin}]
      volumes:
        - name: page
          configMap: {name: web, defaultMode: 365}    # Mode 0555 makes the script executable.
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec:
  rules:
    - host: shop.localhost
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]
