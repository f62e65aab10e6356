apiVersion: v2
name: hami-operator
description: Share Kubernetes GPUs by memory and compute
type: application
version: 0.1.0
appVersion: 0.1.0
# The -0 admits versions such as v1.33.5-eks-113cf36.
kubeVersion: ">=1.30.0-0"
