name: demo
provider: hosts
pools:
  - {name: control, role: control-plane, hosts: [192.0.2.11]}
  - {name: workers, hosts: [192.0.2.21]}
