provider:
  hosts:                         # what is left out comes from your SSH config and agent
    user: root                   # or a user with sudo
    # keyFile: ~/.ssh/id_ed25519
    # jump: bastion.example.com
    # apiVIP: 192.0.2.10         # a free address for the API, which outlives any control-plane host

pools:                           # put your own machines here
  - name: control
    role: control-plane
    hosts:                       # 1, 3 or 5
      - {address: 192.0.2.11, name: control-1}
  - name: workers
    role: worker
    hosts:
      - {address: 192.0.2.21, name: worker-1}
      - {address: 192.0.2.22, name: worker-2}

firewall:
  enabled: false                 # true closes every port but SSH and those that the cluster needs
