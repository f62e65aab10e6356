from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from hami_operator.metrics.exposition import Exposition
from hami_operator.model.books import Snapshot
from hami_operator.model.requests import Role
from tests.values import ask, card, node, place, pod

CARD = {"zone", "node", "device_uuid", "device_index", "device_type"}
CONTAINER = {"zone", "namespace", "node", "pod", "container_index", "device_uuid"}


def samples(books, exposition=None):
    text = b"".join((exposition or Exposition()).render(books)).decode()
    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    return {family.name: family.samples for family in families}


def test_hamis_series_keep_their_names_labels_and_units():
    found = samples(place(Snapshot.of([node()]), pod(ask(4000, cores=30))))
    assert {
        name: (set(each[0].labels), each[0].value)
        for name, each in found.items()
        if each and "operator" not in name
    } == {
        "hami_gpu_memory_limit_bytes": (CARD, 16000 * 2**20),
        "hami_gpu_core_limit_ratio": (CARD, 100),
        "hami_gpu_memory_allocated_bytes": (CARD | {"device_cores"}, 4000 * 2**20),
        "hami_gpu_core_allocated_ratio": (CARD, 30),
        "hami_gpu_shared_count": (CARD, 1),
        "hami_node_gpu_overview": (CARD | {"device_cores", "device_memory_limit"}, 4000 * 2**20),
        "hami_node_gpu_memory_allocated_ratio": (CARD, 0.25),
        "hami_vgpu_memory_allocated_bytes": (CONTAINER, 4000 * 2**20),
        "hami_vgpu_core_allocated_ratio": (CONTAINER, 30),
        "hami_resource_quota_used": ({"zone", "namespace", "quota_name", "limit"}, 4000),
    }


def test_label_sets_are_unique_and_pods_add_up_to_cards():
    twins = (pod(ask(1000), ask(2000), name="web-0") for _ in range(2))
    starter = pod(ask(5000, role=Role.INIT), ask(1000), name="starter")
    found = samples(place(Snapshot.of([node()]), *twins, starter))
    parts = found["hami_vgpu_memory_allocated_bytes"]
    assert sorted(
        (s.labels["pod"], s.labels["container_index"], s.value / 2**20) for s in parts
    ) == [
        ("starter", "0", 4000),
        ("starter", "1", 1000),
        ("web-0", "0", 2000),
        ("web-0", "1", 4000),
    ]
    assert found["hami_gpu_memory_allocated_bytes"][0].value == 11000 * 2**20


def test_a_cards_name_stays_text():
    model = 'A"\\\n# HELP x y\n'
    found = samples(Snapshot.of([node(cards=[card(model=model)])]))
    assert found["hami_gpu_shared_count"][0].labels["device_type"] == model


def test_kept_text_follows_every_change():
    exposition, books = Exposition(), Snapshot.of([node("n1"), node("n2")])
    for books in (  # noqa: B020
        books,
        busy := place(books, pod(ask(1000)), on="n1"),
        busy.with_node(replace(node("n2"), cards=())),
        busy.without_node("n1"),
        Snapshot(),
    ):
        assert samples(books, exposition) == samples(books)
