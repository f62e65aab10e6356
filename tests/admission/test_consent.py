import pytest

from hami_operator.admission.mutation import admit
from hami_operator.formats import FormatError, names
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
