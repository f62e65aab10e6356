# Four PyTorch workers with a card each, which start together or not at all. See docs/workloads.md.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: torch
spec:
  replicatedJobs:
    - name: workers
      template:
        spec:
          parallelism: 4
          completions: 4
          completionMode: Indexed
          backoffLimit: 0
          template:
            metadata:
              labels:
                scheduling.x-k8s.io/pod-group: torch
              annotations:
                hami.io/pod-group-min: "4"
            spec:
              restartPolicy: Never
              containers:
                - name: worker
                  image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
                  command:
                    - torchrun
                    - --nnodes=4
                    - --node-rank=$(RANK)
                    - --master-addr=torch-workers-0-0.torch
                    - --no-python
                    - python
                    - -c
                    - |
                      import torch, torch.distributed as dist
                      dist.init_process_group("nccl")
                      workers = torch.ones(1, device="cuda")
                      dist.all_reduce(workers)
                      print(workers.item())
                      dist.destroy_process_group()
                  env:
                    - name: RANK
                      valueFrom:
                        fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
                  # A limit, not an annotation, so that Kueue can charge it.
                  resources:
                    limits:
                      nvidia.com/gpu: 1
                  volumeMounts:
                    - {name: shm, mountPath: /dev/shm}
              volumes:
                - name: shm
                  emptyDir: {medium: Memory, sizeLimit: 2Gi}
