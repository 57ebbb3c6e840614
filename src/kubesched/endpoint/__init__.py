"""The HTTPS endpoint: health checks, metrics and debugging, guarded as kube-scheduler's is."""
