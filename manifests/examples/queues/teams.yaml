# Two teams that share six cards. See docs/queues.md.
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: hami.io/v1alpha1
kind: GpuQueue
metadata: {name: vision}
spec:
  namespaces: [vision]
  cards:
    - {guaranteed: 3}
---
apiVersion: hami.io/v1alpha1
kind: GpuQueue
metadata: {name: speech}
spec:
  namespaces: [speech]
  cards:
    - {guaranteed: 3, limit: 4}
