"""Recording rules for the names that HAMi exports with --legacy-metrics."""

import yaml

# Each old label, with the new one that it is copied from.
_PLACE = {"nodeid": "node", "deviceuuid": "device_uuid", "deviceidx": "device_index"}
_CARD = _PLACE | {"devicetype": "device_type"}
_CORES = _CARD | {"devicecores": "device_cores"}
_POD = {"podnamespace": "namespace", "podname": "pod", "deviceuuid": "device_uuid"}
_SHARE = _POD | {"nodename": "node", "containeridx": "container_index"}
_TENANT = _POD | {"ctrname": "container", "vdeviceid": "vdevice_index"}
_QUOTA = {"quotanamespace": "namespace", "quotaName": "quota_name", "limit": "limit"}
_INSTANCES = (
    'label_join(hami_node_gpu_mig_instance_info, "migname", "-", "profile", "gpu_instance_id")'
)

_NAMES = (
    ("GPUDeviceMemoryLimit", "hami_gpu_memory_limit_bytes", _CARD),
    ("GPUDeviceCoreLimit", "hami_gpu_core_limit_ratio", _CARD),
    ("GPUDeviceMemoryAllocated", "hami_gpu_memory_allocated_bytes", _CORES),
    ("GPUDeviceCoreAllocated", "hami_gpu_core_allocated_ratio", _CARD),
    ("GPUDeviceSharedNum", "hami_gpu_shared_count", _CARD),
    (
        "nodeGPUOverview",
        "hami_node_gpu_overview",
        _CORES | {"devicememorylimit": "device_memory_limit"},
    ),
    ("nodeGPUMemoryPercentage", "hami_node_gpu_memory_allocated_ratio", _PLACE),
    ("nodeGPUMigInstance", _INSTANCES, _PLACE | {"migname": "migname"}),
    ("vGPUMemoryAllocated", "hami_vgpu_memory_allocated_bytes", _SHARE),
    ("vGPUCoreAllocated", "hami_vgpu_core_allocated_ratio", _SHARE),
    ("QuotaUsed", "hami_resource_quota_used", _QUOTA),
    ("HostGPUMemoryUsage", "hami_host_gpu_memory_used_bytes", _CARD),
    ("HostCoreUtilization", "hami_host_gpu_utilization_ratio", _CARD),
    ("vGPU_device_memory_usage_in_bytes", "hami_vgpu_memory_used_bytes", _TENANT),
    ("vGPU_device_memory_limit_in_bytes", "hami_vgpu_memory_limit_bytes", _TENANT),
    ("Device_memory_desc_of_container", "hami_container_device_memory_bytes", _TENANT),
    ("Device_utilization_desc_of_container", "hami_container_device_utilization_ratio", _TENANT),
    ("Device_last_kernel_of_container", "hami_container_last_kernel_elapsed_seconds", _TENANT),
)


def _rule(name: str, query: str, labels: dict[str, str]) -> dict[str, str]:
    for old, new in labels.items():
        if old != new:
            query = f'label_replace({query}, "{old}", "$1", "{new}", "(.*)")'
    return {"record": name, "expr": f"max by (zone, {', '.join(labels)}) ({query})"}


def manifest() -> str:
    body = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "hami-legacy-names", "namespace": "hami-system"},
        "spec": {"groups": [{"name": "hami-legacy-names", "rules": [_rule(*n) for n in _NAMES]}]},
    }
    return "# Built by `make monitoring` from ../source/legacy.py.\n" + yaml.safe_dump(
        body, sort_keys=False, width=96
    )
