"""What a pod's reservations tell of the instances that it runs on."""

import json

import pytest

from hami_operator.agent import claims
from hami_operator.agent.matching import USUAL
from hami_operator.formats import names
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.values import bound_pod, with_places


def running(**written):
    body = with_places(bound_pod("a", phase="Running", startTime="2027-01-01T00:00:00Z"), (2, 2))
    [entry] = json.loads(body["metadata"]["annotations"][NVIDIA.instances])
    body["metadata"]["annotations"][NVIDIA.instances] = json.dumps([entry | written])
    return body


def test_only_a_pod_that_was_placed_here_and_admitted_has_claims():
    waiting, stray, finished, shared = (running() for _ in range(4))
    del waiting["status"]["startTime"]
    stray["metadata"]["annotations"][names.ASSIGNED_NODE] = "n2"
    finished["status"]["phase"] = "Failed"
    del shared["metadata"]["annotations"][NVIDIA.instances]
    [claim] = claims.read([waiting, stray, finished, shared, running()], USUAL, by_uuid=False)
    assert (claim.given, claim.by_uuid) == (None, False)


@pytest.mark.parametrize(("number", "given"), [(5, ("MIG-x", 5)), ("five", None)])
def test_what_hamis_plugin_wrote_back_is_what_the_kubelet_has(number, given):
    body = running(migUUID="MIG-x", profile="2g", gpuInstanceID=number, computeInstanceID=0)
    [claim] = claims.read([body], USUAL, by_uuid=False)
    assert (claim.given, claim.by_uuid) == (given, True)
