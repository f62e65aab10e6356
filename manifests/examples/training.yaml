# Two workers with a whole card each, which start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: training
      annotations:
        hami.io/gpu: "1"
        hami.io/pod-group-min: "2"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, "3600"]
