# Values for JupyterHub's Helm chart. See docs/workloads.md.
singleuser:
  profileList:
    - display_name: No GPU
      default: true
    - display_name: A share of a GPU (8 GiB)
      kubespawner_override:
        image: quay.io/jupyter/pytorch-notebook:cuda12-latest
        # The chart names a scheduler of its own, which knows nothing of cards.
        scheduler_name: hami-scheduler
        extra_annotations:
          hami.io/gpu-memory: 8Gi
    - display_name: A whole GPU
      kubespawner_override:
        image: quay.io/jupyter/pytorch-notebook:cuda12-latest
        scheduler_name: hami-scheduler
        extra_annotations:
          hami.io/gpu: "1"
