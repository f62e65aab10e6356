# The agent finds the GPU Operator's driver, and its way of handing over cards, by itself.
agent:
  excludeNodes:
    # These nodes give their cards to virtual machines.
    nvidia.com/gpu.workload.config: [vm-passthrough, vm-vgpu]
