"""Whole-GPU pods for nodes under NVIDIA's own plugin."""

import pytest

from hami_operator.admission.mutation import admit
from hami_operator.formats import FormatError
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.books import Snapshot
from hami_operator.model.quotas import Quota
from tests.bodies import pod_body
from tests.values import node


def test_naming_the_node_is_no_way_round_a_quota_on_cards():
    books = Snapshot.of([node("theirs", 0, devices=8, foreign=True)])
    body = pod_body(gpu=8, spec={"nodeName": "theirs"})
    assert admit(body, PublicSettings(), books).pod == body
    with pytest.raises(FormatError, match="write nodeSelector"):
        admit(body, PublicSettings(), books.with_quota(Quota("default", "q", cards=2)))
