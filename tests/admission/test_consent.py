import pytest

from hami_operator.admission.mutation import admit
from hami_operator.console.doctor.consent import of_pods
from hami_operator.formats import FormatError, names
from hami_operator.formats.limits import Defaults
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import PublicSettings
from tests.bodies import pod_body


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"annotations": {names.IDLE_AFTER: "30"}}, "idle-after is '30'; write a time .* unit"),
        ({"annotations": {names.MOVABLE: "yes"}}, "movable: 'yes' is unknown"),
        ({"annotations": {"hami.io/idleAfter": "30m"}}, "did you mean hami.io/idle-after"),
        ({"annotations": {"hami.io/moveable": "true"}}, "did you mean hami.io/movable"),
        ({"labels": {names.MOVABLE: "true"}}, "does nothing as a label"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(written, cause):
    with pytest.raises(FormatError, match=cause):
        admit(pod_body(gpu=1, **written), PublicSettings())


@pytest.mark.parametrize(
    ("metadata", "warned"),
    [
        ({}, True),
        ({"ownerReferences": [{"kind": "Job", "controller": True}], "generateName": "a-"}, True),
        ({"ownerReferences": [{"kind": "StatefulSet", "controller": True}]}, False),
        ({"generateName": "tried-by-fit-"}, False),
    ],
)
def test_a_movable_pod_that_cannot_be_moved_is_admitted_with_a_warning(metadata, warned):
    body = pod_body(gpu=1, annotations={names.MOVABLE: "true", names.IDLE_AFTER: "1h"})
    body["metadata"] |= metadata
    warnings = admit(body, PublicSettings()).warnings
    assert ["movable has no effect" in each for each in warnings] == [True] * warned


def test_a_movable_member_of_a_group_is_warned_of_and_named_by_doctor():
    annotations = {names.MOVABLE: "true", names.GROUP_MINIMUM: "2"}
    body = pod_body(gpu=1, annotations=annotations, labels={names.GROUP_LABEL: "g"})
    owner = {"kind": "StatefulSet", "controller": True}
    body["metadata"] |= {"uid": "member", "ownerReferences": [owner]}
    (warning,) = admit(body, PublicSettings()).warnings
    (verdict,) = of_pods([read_pod(body, Defaults())])
    assert "no effect on a member of a group" in warning
    assert "no effect on a member of a group" in verdict.message
