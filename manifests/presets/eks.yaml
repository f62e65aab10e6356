# For Bottlerocket, add read-only-host.yaml.
agent:
  excludeNodes:
    # Auto Mode runs NVIDIA's own device plugin, and Fargate runs no DaemonSets.
    eks.amazonaws.com/compute-type: [auto, fargate]
