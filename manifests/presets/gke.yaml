operator:
  settings:
    # A private cluster's firewall lets the control plane reach only ports 443 and 10250.
    webhook_port: 10250
agent:
  hostPaths:
    # On Container-Optimized OS, /usr is read-only and /var is noexec.
    hook: /home/kubernetes/bin/hami/vgpu
