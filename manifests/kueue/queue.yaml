# Four cards of 80 GiB, to be used whole or in shares.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpus
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, hami.io/total-gpu-memory, hami.io/total-gpu-cores]
      flavors:
        - name: gpus
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 512Gi}
            - {name: nvidia.com/gpu, nominalQuota: 4}
            - {name: hami.io/total-gpu-memory, nominalQuota: 320Gi}
            - {name: hami.io/total-gpu-cores, nominalQuota: 400}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
spec:
  clusterQueue: gpus
