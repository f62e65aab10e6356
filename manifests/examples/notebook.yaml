# A share of one card, asked for by annotations.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations:
    hami.io/gpu-memory: 8Gi
    hami.io/gpu-cores: 30%
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
