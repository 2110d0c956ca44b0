//! Binaries and images of one Kubernetes version, stored by digest.
