provider:
  aws:
    region: eu-west-1
    zones: [eu-west-1a]

pools:
  - {name: control, role: control-plane, count: 1}   # 1, 3 or 5
  - {name: workers, role: worker, count: 2, machineType: t3.medium}
