"""Our table of messages against the published `api.proto` files, as compiled into the kubelet."""

import mmap

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from hami_operator.agent.messages import wire
from hami_operator.sandbox import binaries

METHODS = {
    "v1beta1.Registration.Register": ("RegisterRequest", "Empty"),
    "v1beta1.DevicePlugin.GetDevicePluginOptions": ("Empty", "Options"),
    "v1beta1.DevicePlugin.ListAndWatch": ("Empty", "Devices"),
    "v1beta1.DevicePlugin.GetPreferredAllocation": ("PreferenceRequest", "PreferenceResponse"),
    "v1beta1.DevicePlugin.Allocate": ("AllocateRequest", "AllocateResponse"),
    "v1.PodResourcesLister.List": ("Empty", "PodList"),
    "v1.PodResourcesLister.GetAllocatableResources": ("Empty", "Allocatable"),
}
RENAMED = {
    "ID": "id",
    "available_deviceIDs": "available",
    "must_include_deviceIDs": "required",
    "allocation_size": "size",
    "container_requests": "containers",
    "container_responses": "containers",
    "deviceIDs": "device_ids",
    "devices_ids": "device_ids",
    "pod_resources": "pods",
}


@pytest.fixture(scope="module")
async def published():
    pool, end = descriptor_pool.DescriptorPool(), b"b\x06proto3"
    with (await binaries.install() / "kubelet").open("rb") as file:
        program = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for api in ("deviceplugin/v1beta1", "podresources/v1"):
        name = f"staging/src/k8s.io/kubelet/pkg/apis/{api}/api.proto"
        start = program.find(descriptor_pb2.FileDescriptorProto(name=name).SerializeToString())
        assert start > 0, f"this kubelet has no {name}"
        pool.AddSerializedFile(program[start : program.find(end, start) + len(end)])
    return pool


def compare(ours, theirs):
    """Returns the names of our messages that were compared."""
    seen = {ours.name}
    for field in ours.fields:
        other = theirs.fields_by_number[field.number]
        expected = RENAMED.get(other.name, other.name), other.type, other.is_repeated
        assert (field.name, field.type, field.is_repeated) == expected
        if field.message_type:
            seen |= compare(field.message_type, other.message_type)
    return seen


def test_every_message_is_the_kubelets(published):
    seen = set()
    for name, (request, response) in METHODS.items():
        method = published.FindMethodByName(name)
        seen |= compare(getattr(wire, request).DESCRIPTOR, method.input_type)
        seen |= compare(getattr(wire, response).DESCRIPTOR, method.output_type)
    assert seen == vars(wire).keys()
