provider:
  gce:
    project: my-project          # put your own here
    region: us-central1
    zones: [us-central1-a]

pools:
  - {name: control, role: control-plane, count: 1}   # 1, 3 or 5
  - {name: workers, role: worker, count: 2, machineType: e2-standard-2}
