# A cluster on your own machine, with four nodes in three pools and a firewall rule between two of the pools.
# See docs/local.md.
name: shop

pools:
  - {name: control, role: control-plane, count: 1}
  - {name: web, role: worker, count: 2, labels: {tier: web}}
  - name: db
    role: worker
    count: 1
    labels: {tier: db}
    taints: ["dedicated=db:NoSchedule"]

firewall:
  rules:
    - {name: postgres, from: web, to: db, protocol: tcp, ports: 5432}

kubernetes:
  version: 1.34
  extraArgs:
    kubelet: {max-pods: 60}
