# Two vLLM servers that fit on one card of 24 GiB. See docs/workloads.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 2
  # Stop an old pod before starting a new one, since a full cluster has no room for one more.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
      annotations:
        hami.io/gpu-memory: 10Gi
    spec:
      # Else the Service below sets VLLM_PORT, which vLLM takes for a setting of its own.
      enableServiceLinks: false
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.19.1
          command: [vllm, serve, Qwen/Qwen2.5-1.5B-Instruct]
          args:
            # Of the share, not of the card.
            - --gpu-memory-utilization=0.85
            - --max-model-len=8192
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            requests: {cpu: 2, memory: 8Gi}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # A container's own /dev/shm has 64 MiB.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
