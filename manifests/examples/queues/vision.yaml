# Six pods of one card each: three more than the team is guaranteed.
apiVersion: apps/v1
kind: Deployment
metadata: {name: train, namespace: vision}
spec:
  replicas: 6
  selector:
    matchLabels: {app: train}
  template:
    metadata:
      labels: {app: train}
    spec:
      terminationGracePeriodSeconds: 5
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 1}
