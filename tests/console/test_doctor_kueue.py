"""`doctor` on settings that Kueue cannot see."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from hami_operator.console.doctor import CHECKS
from hami_operator.formats import publication
from hami_operator.settings import OperatorSettings

SHIPPED = (Path(__file__).parents[2] / "manifests/kueue/bindings.yaml").read_text()


def verdicts(bindings, **settings):
    def find(resource, name):
        return resource.plural.endswith("policybindings") and f"  name: {name}\n" in bindings

    data = publication.encode("1", OperatorSettings(**settings).model_dump())
    client = SimpleNamespace(find=find)
    site = SimpleNamespace(client=client, published=publication.decode(data), release="")
    return list(CHECKS["kueue"](site))


@pytest.mark.parametrize("key", ["memory_factor", "default_memory", "default_cores"])
def test_a_setting_that_kueue_cannot_see_fails_once_it_counts_shares(key):
    (verdict,) = verdicts(SHIPPED, **{key: 50})
    assert verdict.result == "failed"
    assert f"remove {key} from manifests/settings.yaml" in verdict.fix
    assert not verdicts("", **{key: 50})
    assert not verdicts(SHIPPED)
