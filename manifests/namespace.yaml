apiVersion: v1
kind: Namespace
metadata:
  name: hami-system
  labels:
    hami.io/webhook: ignore
    # The agent needs host folders.
    pod-security.kubernetes.io/enforce: privileged
