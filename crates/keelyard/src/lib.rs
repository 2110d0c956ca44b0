//! Turns one YAML file into a working Kubernetes cluster, and keeps it working.
