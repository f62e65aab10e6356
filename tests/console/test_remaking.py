"""What `defrag` and `why` read to tell whether a pod would come back the same."""

from types import SimpleNamespace

import pytest

from hami_operator.console.client import Forbidden
from hami_operator.console.remaking import Remaking
from tests import values

POD = values.pod()
OWNER = {"kind": "StatefulSet", "name": "web", "controller": True}
BODY = {
    "metadata": {"uid": POD.uid, "creationTimestamp": "2001", "ownerReferences": [OWNER]},
    "spec": {"containers": []},
}
QUOTA = {"metadata": {"name": "q"}, "status": {"hard": {"pods": "1"}, "used": {"pods": "2"}}}
STORED = {
    "pods": [BODY],
    "resourcequotas": [QUOTA],
    "limitranges": [{"metadata": {"name": "r", "creationTimestamp": "2002"}}],
    "statefulsets": [{"metadata": {}, "status": {"updateRevision": "new"}}],
}


@pytest.mark.parametrize(
    ("hidden", "obstacle"),
    [
        ([], "ResourceQuota q is exceeded in pods"),
        (["resourcequotas"], "LimitRange r is younger than the pod"),
        (["resourcequotas", "limitranges"], "its StatefulSet's template has changed"),
        (["resourcequotas", "limitranges", "statefulsets"], ""),
        (["pods"], ""),
    ],
)
def test_what_may_not_be_read_is_noted_once_and_the_rest_is_checked(hidden, obstacle):
    def items(resource, *_, **__):
        if resource.plural in hidden:
            raise Forbidden(f"read {resource.plural}")
        yield from STORED[resource.plural]

    client, notes = SimpleNamespace(items=items, find=lambda *where: next(items(*where))), []
    remaking = Remaking(client, notes.append)
    assert [remaking.obstacle(POD), remaking.obstacle(POD)] == [obstacle] * 2
    assert [note.removesuffix(".").split()[-1] for note in notes] == hidden
