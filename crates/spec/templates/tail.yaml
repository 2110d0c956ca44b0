
kubernetes:
  version: {version}                # to upgrade, raise it one minor at a time

network:                         # these cannot change once the cluster exists
  cni: builtin                   # or flannel, cilium, calico, none
  podCIDR: 10.244.0.0/16
  serviceCIDR: 10.96.0.0/12

# addons:                        # DNS, kube-proxy and the pod network are always there
#   - {name: mine, manifest: ./mine.yaml}
#   - {name: shop, helm: {repository: "https://charts.example.com", chart: shop, version: 1.2.0}}

backups: {every: 15m, keep: 96}  # `every: never` switches them off
