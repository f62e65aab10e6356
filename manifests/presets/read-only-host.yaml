# For Talos, Flatcar, Bottlerocket and other systems whose /usr is read-only.
agent:
  hostPaths:
    hook: /var/lib/hami/vgpu
