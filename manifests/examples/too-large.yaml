# More than any of the sandbox's cards has, so it waits and says why.
apiVersion: v1
kind: Pod
metadata:
  name: too-large
  annotations:
    hami.io/gpu-memory: 96Gi
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
