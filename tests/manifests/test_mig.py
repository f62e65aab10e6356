"""The agent's two DaemonSets."""

from operator import itemgetter

import pytest
from immutables import Map

from hami_operator.formats.hosts import read_hosts
from hami_operator.formats.selectors import read_selector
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


async def test_each_agent_has_one_daemon_set_and_is_scraped_and_guarded_like_the_other():
    objects = await render({"monitoring": {"prometheus": True}})

    def selecting(labels, kind, selector):
        found = ((each, selector(each["spec"])) for each in objects if each["kind"] == kind)
        return [each for each, wanted in found if selects(read_selector(wanted), Map(labels))]

    for daemons in (each for each in objects if each["kind"] == "DaemonSet"):
        labels = daemons["spec"]["template"]["metadata"]["labels"]
        assert labels["app.kubernetes.io/component"] == "agent"  # As doctor's commands have it.
        assert selecting(labels, "DaemonSet", itemgetter("selector")) == [daemons]
        assert selecting(labels, "NetworkPolicy", itemgetter("podSelector"))
        [service] = selecting(labels, "Service", lambda spec: {"matchLabels": spec["selector"]})
        labels, name = service["metadata"]["labels"], service["metadata"]["name"]
        [monitor] = selecting(labels, "ServiceMonitor", itemgetter("selector"))
        assert labels.get(monitor["spec"].get("jobLabel"), name) == "hami-agent"
