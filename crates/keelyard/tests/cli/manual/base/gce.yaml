name: demo
provider: {gce: {project: my-project, region: europe-west1, zones: [europe-west1-b]}}
firewall: {sshAccess: [198.51.100.0/24]}
pools:
  - {name: control, role: control-plane}
  - {name: workers}
