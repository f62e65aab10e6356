"""The agent's two DaemonSets."""

import pytest
from immutables import Map

from hami_operator.formats.hosts import read_hosts
from hami_operator.model.selectors import selects
from tests.manifests.helm import render

RIGHTS = {"HAMI_MANAGE_MIG", "NVIDIA_MIG_CONFIG_DEVICES", "NVIDIA_MIG_MONITOR_DEVICES"}


@pytest.mark.parametrize(
    ("labels", "rights"),
    [
        ({"gpu": "on"}, [set()]),
        ({"gpu": "on", "hami.io/mig": "false"}, [set()]),
        ({"gpu": "on", "hami.io/mig": "true"}, [RIGHTS]),
        ({"gpu": "on", "hami.io/mig": "true", "pool": "theirs"}, []),
        ({"hami.io/mig": "true"}, []),
    ],
)
async def test_a_node_has_one_agent_which_may_manage_mig_only_by_the_label(labels, rights):
    objects = await render({"agent": {"excludeNodes": {"pool": ["theirs"]}}})
    specs = [each["spec"]["template"]["spec"] for each in objects if each["kind"] == "DaemonSet"]
    assert [
        RIGHTS & {each["name"] for each in spec["containers"][0]["env"]}
        for spec in specs
        if any(selects(wanted, Map(labels)) for wanted in read_hosts({}, spec).alternatives)
    ] == rights
