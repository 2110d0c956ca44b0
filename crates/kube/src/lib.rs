//! A client of the Kubernetes API that waits by watching.
