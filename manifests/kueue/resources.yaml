# A section of Kueue's Configuration. See docs/kueue.md.
resources:
  transformations:
    # Kueue multiplies by gpumem only where a pod has it. So this entry charges whole cards,
    - input: nvidia.com/gpu
      strategy: Replace
      multiplyBy: nvidia.com/gpumem
      outputs:
        nvidia.com/gpu: "1"
        hami.io/total-gpu-memory: 81920Mi  # Your largest card.
        hami.io/total-gpu-cores: "100"
    # and for a share this one cancels it, but for 1Mi for each MiB on each card.
    - input: nvidia.com/gpumem
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs:
        nvidia.com/gpu: "-1"
        hami.io/total-gpu-memory: -81919Mi  # Exactly 1Mi minus the figure above.
        hami.io/total-gpu-cores: "-100"
    - input: nvidia.com/gpucores
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs:
        hami.io/total-gpu-cores: "1"
    # No queue has to cover these. A percentage passes the policy only in a container with no card.
    - {input: nvidia.com/gpumem-percentage, strategy: Replace}
    - {input: nvidia.com/priority, strategy: Replace}
