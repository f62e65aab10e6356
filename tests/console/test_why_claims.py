"""kube-scheduler says nothing of the volumes of a pod that waits outside."""

import pytest

from hami_operator.console.volumes import claim_fault
from hami_operator.formats.refusals import explain_outside
from hami_operator.model.hosts import Hosts
from hami_operator.model.refusals import Reason, Refusal
from tests import values


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        (None, "PersistentVolumeClaim data does not exist; create it"),
        ({"metadata": {"deletionTimestamp": "now"}}, "data is being deleted or has lost"),
        ({"metadata": {}, "status": {"phase": "Lost"}}, "data is being deleted or has lost"),
    ],
)
def test_a_claim_that_no_pod_can_mount_is_named(claim, words):
    assert words in claim_fault("data", claim)


def test_a_claim_that_waits_for_its_pod_is_no_fault():
    assert not claim_fault("data", {"metadata": {}, "status": {"phase": "Pending"}})


def test_its_message_does_not_vouch_for_its_volumes():
    full, mounting = Refusal(Reason.SLOTS), values.pod(hosts=Hosts(unmodelled=("claim data",)))
    assert "kubectl hami why" in explain_outside(full, mounting)
    assert "volumes" not in explain_outside(full, values.pod())
