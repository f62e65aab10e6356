"""What one tenant sends must cost the event loop little."""

import tracemalloc

import pytest

from hami_operator.admission.mutation import admit
from hami_operator.admission.trial import Question
from hami_operator.formats import FormatError
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.books import Snapshot
from hami_operator.vendors.nvidia import NVIDIA
from tests.admission.test_trial import question, rooms
from tests.bodies import pod_body
from tests.values import node


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({f"nvidia.com/k{n}": "" for n in range(65)}, "65 annotations under"),
        ({NVIDIA.ban_models: "*" * 129}, "129 characters in one entry"),
    ],
)
def test_annotations_that_would_take_long_to_check_are_refused(annotations, words):
    with pytest.raises(FormatError, match=words):
        admit(pod_body(gpu=1, annotations=annotations), PublicSettings())


async def test_the_count_of_a_trial_for_each_node_costs_no_memory():
    asked = Question(question().pod, 10**7, each_node=True)
    tracemalloc.start()
    try:
        (room,) = await rooms(Snapshot.of([node()]), asked)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert room.wanted == 1
