name: demo
provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}
firewall: {sshAccess: [198.51.100.0/24]}
pools:
  - {name: control, role: control-plane}
  - {name: workers}
