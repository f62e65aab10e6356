# Built by `make monitoring` from ../source/legacy.py.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: hami-legacy-names
  namespace: hami-system
spec:
  groups:
  - name: hami-legacy-names
    rules:
    - record: GPUDeviceMemoryLimit
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype) (label_replace(label_replace(label_replace(label_replace(hami_gpu_memory_limit_bytes,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"))
    - record: GPUDeviceCoreLimit
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype) (label_replace(label_replace(label_replace(label_replace(hami_gpu_core_limit_ratio,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"))
    - record: GPUDeviceMemoryAllocated
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype, devicecores) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_gpu_memory_allocated_bytes,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"), "devicecores",
        "$1", "device_cores", "(.*)"))
    - record: GPUDeviceCoreAllocated
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype) (label_replace(label_replace(label_replace(label_replace(hami_gpu_core_allocated_ratio,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"))
    - record: GPUDeviceSharedNum
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype) (label_replace(label_replace(label_replace(label_replace(hami_gpu_shared_count,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"))
    - record: nodeGPUOverview
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype, devicecores, devicememorylimit)
        (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(hami_node_gpu_overview,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"), "devicecores",
        "$1", "device_cores", "(.*)"), "devicememorylimit", "$1", "device_memory_limit", "(.*)"))
    - record: nodeGPUMemoryPercentage
      expr: max by (zone, nodeid, deviceuuid, deviceidx) (label_replace(label_replace(label_replace(hami_node_gpu_memory_allocated_ratio,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"))
    - record: nodeGPUMigInstance
      expr: max by (zone, nodeid, deviceuuid, deviceidx, migname) (label_replace(label_replace(label_replace(label_join(hami_node_gpu_mig_instance_info,
        "migname", "-", "profile", "gpu_instance_id"), "nodeid", "$1", "node", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "deviceidx", "$1", "device_index", "(.*)"))
    - record: vGPUMemoryAllocated
      expr: max by (zone, podnamespace, podname, deviceuuid, nodename, containeridx) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_vgpu_memory_allocated_bytes,
        "podnamespace", "$1", "namespace", "(.*)"), "podname", "$1", "pod", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "nodename", "$1", "node", "(.*)"), "containeridx", "$1", "container_index",
        "(.*)"))
    - record: vGPUCoreAllocated
      expr: max by (zone, podnamespace, podname, deviceuuid, nodename, containeridx) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_vgpu_core_allocated_ratio,
        "podnamespace", "$1", "namespace", "(.*)"), "podname", "$1", "pod", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "nodename", "$1", "node", "(.*)"), "containeridx", "$1", "container_index",
        "(.*)"))
    - record: QuotaUsed
      expr: max by (zone, quotanamespace, quotaName, limit) (label_replace(label_replace(hami_resource_quota_used,
        "quotanamespace", "$1", "namespace", "(.*)"), "quotaName", "$1", "quota_name", "(.*)"))
    - record: HostGPUMemoryUsage
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype) (label_replace(label_replace(label_replace(label_replace(hami_host_gpu_memory_used_bytes,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"))
    - record: HostCoreUtilization
      expr: max by (zone, nodeid, deviceuuid, deviceidx, devicetype) (label_replace(label_replace(label_replace(label_replace(hami_host_gpu_utilization_ratio,
        "nodeid", "$1", "node", "(.*)"), "deviceuuid", "$1", "device_uuid", "(.*)"), "deviceidx",
        "$1", "device_index", "(.*)"), "devicetype", "$1", "device_type", "(.*)"))
    - record: vGPU_device_memory_usage_in_bytes
      expr: max by (zone, podnamespace, podname, deviceuuid, ctrname, vdeviceid) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_vgpu_memory_used_bytes,
        "podnamespace", "$1", "namespace", "(.*)"), "podname", "$1", "pod", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "ctrname", "$1", "container", "(.*)"), "vdeviceid", "$1", "vdevice_index",
        "(.*)"))
    - record: vGPU_device_memory_limit_in_bytes
      expr: max by (zone, podnamespace, podname, deviceuuid, ctrname, vdeviceid) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_vgpu_memory_limit_bytes,
        "podnamespace", "$1", "namespace", "(.*)"), "podname", "$1", "pod", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "ctrname", "$1", "container", "(.*)"), "vdeviceid", "$1", "vdevice_index",
        "(.*)"))
    - record: Device_memory_desc_of_container
      expr: max by (zone, podnamespace, podname, deviceuuid, ctrname, vdeviceid) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_container_device_memory_bytes,
        "podnamespace", "$1", "namespace", "(.*)"), "podname", "$1", "pod", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "ctrname", "$1", "container", "(.*)"), "vdeviceid", "$1", "vdevice_index",
        "(.*)"))
    - record: Device_utilization_desc_of_container
      expr: max by (zone, podnamespace, podname, deviceuuid, ctrname, vdeviceid) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_container_device_utilization_ratio,
        "podnamespace", "$1", "namespace", "(.*)"), "podname", "$1", "pod", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "ctrname", "$1", "container", "(.*)"), "vdeviceid", "$1", "vdevice_index",
        "(.*)"))
    - record: Device_last_kernel_of_container
      expr: max by (zone, podnamespace, podname, deviceuuid, ctrname, vdeviceid) (label_replace(label_replace(label_replace(label_replace(label_replace(hami_container_last_kernel_elapsed_seconds,
        "podnamespace", "$1", "namespace", "(.*)"), "podname", "$1", "pod", "(.*)"), "deviceuuid",
        "$1", "device_uuid", "(.*)"), "ctrname", "$1", "container", "(.*)"), "vdeviceid", "$1", "vdevice_index",
        "(.*)"))
