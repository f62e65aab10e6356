"""The kubelet's gRPC messages (device plugin v1beta1, pod resources v1), cut to what we use.

A test holds them to the definitions that are compiled into the kubelet.
"""

from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field's number is its position. A type in a list repeats. On the wire, a map is such a list.
_MESSAGES: dict[str, dict[str, str | list[str]]] = {
    "Empty": {},
    "Options": {"pre_start_required": "bool", "get_preferred_allocation_available": "bool"},
    "RegisterRequest": {
        "version": "string",
        "endpoint": "string",
        "resource_name": "string",
        "options": "Options",
    },
    "NumaNode": {"id": "int64"},
    "Topology": {"nodes": ["NumaNode"]},
    "Device": {"id": "string", "health": "string", "topology": "Topology"},
    "Devices": {"devices": ["Device"]},
    "ContainerChoice": {"available": ["string"], "required": ["string"], "size": "int32"},
    "PreferenceRequest": {"containers": ["ContainerChoice"]},
    "ContainerPreference": {"device_ids": ["string"]},
    "PreferenceResponse": {"containers": ["ContainerPreference"]},
    "ContainerRequest": {"device_ids": ["string"]},
    "AllocateRequest": {"containers": ["ContainerRequest"]},
    "Variable": {"key": "string", "value": "string"},
    "Mount": {"container_path": "string", "host_path": "string", "read_only": "bool"},
    "DeviceSpec": {"container_path": "string", "host_path": "string", "permissions": "string"},
    "CdiDevice": {"name": "string"},
    "ContainerResponse": {
        "envs": ["Variable"],
        "mounts": ["Mount"],
        "devices": ["DeviceSpec"],
        "annotations": ["Variable"],
        "cdi_devices": ["CdiDevice"],
    },
    "AllocateResponse": {"containers": ["ContainerResponse"]},
    "ContainerDevices": {"resource_name": "string", "device_ids": ["string"]},
    "ContainerResources": {"name": "string", "devices": ["ContainerDevices"]},
    "PodResources": {"name": "string", "namespace": "string", "containers": ["ContainerResources"]},
    "Allocatable": {"devices": ["ContainerDevices"]},
    "PodList": {"pods": ["PodResources"]},
}


def _build() -> SimpleNamespace:
    described = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        members = file.message_type.add(name=message).field
        for number, (name, kind) in enumerate(fields.items(), 1):
            field = members.add(name=name, number=number, label=described.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = described.LABEL_REPEATED, kind[0]
            if kind in _MESSAGES:
                field.type, field.type_name = described.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = described.Type.Value(f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return SimpleNamespace(**classes)


wire = _build()
