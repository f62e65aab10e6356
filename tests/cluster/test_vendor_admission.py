"""The rules that the operator derives from the table of vendors, as the API server applies them."""

import pytest

from hami_operator.cluster.api import Rejected, path
from hami_operator.formats import names

HYGON = {"hygon.com/dcunum": "1", "hygon.com/dcumem": "2000"}


def body(name, limits, annotations=None, **spec):
    containers = [{"name": "main", "image": "none", "resources": {"limits": limits}}]
    metadata = {"name": name, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": containers, **spec}}


async def create(lab, *arguments, **spec):
    return await lab.api.post(path("pods", lab.namespace), body(*arguments, **spec))


async def test_a_share_is_routed_and_cannot_bring_an_allocation(lab):
    forged = {"hami.io/dcu-devices-allocated": "DCU-0,DCU,1,0:;", "predicate-time": "1"}
    pod = await create(lab, "a", HYGON, forged)
    assert pod["spec"]["schedulerName"] == names.SCHEDULER
    assert not pod["metadata"].get("annotations")
    for key, value in forged.items():
        with pytest.raises(Rejected, match=f"only hami-operator may write {key};"):
            await lab.api.patch(lab.path("a"), {"metadata": {"annotations": {key: value}}})
