provider:
  local:
    uplink: true                 # false: nodes reach only each other and this machine
    # ports: [{host: 8080, to: 80}]   # 127.0.0.1:8080 leads to the LoadBalancer Service with port 80
    # mounts: [{from: ./src, path: /src, readOnly: true}]

pools:
  - name: control
    role: control-plane
    count: 1                     # 1, 3 or 5
  - name: workers
    role: worker
    count: 2
    # labels: {tier: web}
    # taints: ["dedicated=web:NoSchedule"]

firewall:                        # everything not named here or derived is closed
  apiAccess: [0.0.0.0/0]         # who may reach the API and NodePorts
  # rules:
  #   - {name: db, from: workers, to: control, protocol: tcp, ports: 5432}
