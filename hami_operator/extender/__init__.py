"""The HTTP calls of kube-scheduler and of the cluster autoscaler."""
