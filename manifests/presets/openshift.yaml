# Add gpu-operator.yaml, since the driver comes from there.
openshift: true
agent:
  hostPaths:
    hook: /var/lib/hami/vgpu
