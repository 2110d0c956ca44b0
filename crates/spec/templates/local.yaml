provider:
  local:
    uplink: true                 # false: nodes reach only each other and this machine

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
