"""Admission of the pods that ask for other vendors' cards."""

import copy

import pytest

from hami_operator.admission.mutation import admit
from hami_operator.formats import FormatError, names
from hami_operator.formats.nodes import read_node
from hami_operator.formats.publication import PublicSettings
from hami_operator.model.books import Snapshot
from tests.vendors.cases import CASES, case_pod, node_body

SETTINGS = PublicSettings(runtime_class="nvidia", core_policy="force", hide_unrequested_gpus=True)


def books_of(name):
    return Snapshot().with_node(read_node(node_body(CASES[name])))


@pytest.mark.parametrize("name", CASES)
def test_a_pod_is_stored_as_hami_stores_it(name):
    books = books_of(name)
    for given in CASES[name]["pods"]:
        body, expected = case_pod(given), given["expected"]
        if expected["result"] == "refused":
            with pytest.raises(FormatError):
                admit(body, SETTINGS, books)
            continue
        wanted, changes = copy.deepcopy(body), expected.get("admission", {})
        wanted["spec"]["schedulerName"] = names.SCHEDULER
        if added := changes.get("annotations"):
            wanted["metadata"]["annotations"] = wanted["metadata"].get("annotations", {}) | added
        for container in wanted["spec"]["containers"]:
            for part, entries in changes.get(container["name"], {}).items():
                if part == "env":
                    container["env"] = [{"name": k, "value": v} for k, v in entries.items()]
                else:
                    container["resources"].setdefault(part, {}).update(entries)
        stored = admit(body, SETTINGS, books).pod
        assert stored == wanted, given["name"]
        again = admit(stored, SETTINGS, books)
        assert again.pod == stored
        assert not any("became" in each for each in again.warnings)
