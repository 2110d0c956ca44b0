# `keelyard check` finds mistakes in this file, `keelyard plan` shows what it would change,
# and `keelyard apply` builds it. `keelyard render spec` prints it with every default filled in.
apiVersion: keelyard/v1
kind: Cluster
name: {name}

