apiVersion: v1
kind: Namespace
metadata:
  name: hami-system
  labels:
    hami.io/webhook: ignore
