# Two pods of one card each, within the team's guarantee.
apiVersion: apps/v1
kind: Deployment
metadata: {name: serve, namespace: speech}
spec:
  replicas: 2
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      terminationGracePeriodSeconds: 5
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 1}
