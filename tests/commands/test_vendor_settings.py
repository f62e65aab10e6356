"""HAMi's device-config.yaml and our own two settings, as the table of vendors."""

import re

import orjson
import pytest
import yaml
from click.testing import CliRunner

from hami_operator.cli.main import main
from hami_operator.formats import FormatError, publication
from hami_operator.settings import OperatorSettings
from hami_operator.vendors import SHIPPED
from manifests.plain import CHART

CHIP = """
  - chipName: 999Z
    commonWord: Ascend999Z
    resourceName: huawei.com/Z
    resourceMemoryName: huawei.com/Z-memory
    memoryAllocatable: 9000
    memoryCapacity: 10000
    memoryFactor: 2
    aiCore: 8
    runtimeClassName: ascend
    overwriteEnv: true
    templates: [{name: half, memory: 4000, aiCore: 4}, {name: quarter, memory: 2000, aiCPU: 1}]
"""
ACME = "extra_vendors: [{word: Acme, count: acme.example/card%s}]"


def load(text):
    return OperatorSettings.of(yaml.safe_load(text), {})


def test_hamis_own_names_give_the_shipped_table(caplog):
    text = """
    nvidia: {resourceCountName: nvidia.com/gpu, resourcePriorityName: nvidia.com/priority}
    hygon: {resourceCountName: hygon.com/dcunum, memoryFactor: 1}
    metax: {resourceVCountName: metax-tech.com/sgpu, sgpuTopologyAware: false}
    mthreads:
    iluvatars: [{chipName: MR-V50, commonWord: MR-V50, resourceCountName: iluvatar.ai/MR-V50-vgpu}]
    vnpus:
      hamiVnpuCore: false
      configs:
        - {commonWord: Ascend910C, memoryAllocatable: 65536, runtimeClassName: "", superPod: true,
           templates: [{name: vir05_1c_16g, memory: 16384}, {name: vir10_3c_32g, memory: 32768}]}
    """
    assert load(text).defaults.vendors is SHIPPED
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("section", "key", "word", "column"),
    [
        ("nvidia", "resourceMemoryPercentageName", "", "percent"),
        ("amd", "resourceCoreName", "AMD", "cores"),
        ("awsneuron", "resourceCoreName", "AWSNeuron", "cores"),
        ("biren", "resourceCountName", "Biren", "count"),
        ("cambricon", "resourceMemoryName", "MLU", "memory"),
        ("enflame", "resourceNameGCU", "GCU", "count"),
        ("enflame", "resourceNameGCUMemory", "Enflame", "memory"),
        ("hygon", "resourceCountName", "DCU", "count"),
        ("iluvatar", "resourceCoreName", "Iluvatar", "cores"),
        ("kunlun", "resourceCountName", "kunlun", "count"),
        ("kunlun", "resourceVMemoryName", "XPU", "memory"),
        ("metax", "resourceVCoreName", "Metax-SGPU", "cores"),
        ("mthreads", "resourceCountName", "Mthreads", "count"),
        ("Vastai", "resourcecountname", "Vastai", "count"),
    ],
)
def test_each_section_renames_its_own_resource(section, key, word, column):
    vendors = load(f"{section}: {{{key}: x.test/new}}").vendors
    assert getattr(vendors[word], column) == "x.test/new"
    assert len(SHIPPED.resources - vendors.resources) == (section != "iluvatar")


def test_hygons_section_is_for_the_name_that_it_uses():
    vendors = load("hygon: {resourceCountName: hygon.com/hcunum, memoryFactor: 1024}").vendors
    assert (vendors["HCU"].memory_unit, vendors["DCU"].memory_unit) == (1024, 1)


@pytest.mark.parametrize("head", ["vnpus:", "vnpus:\n  hamiVnpuCore: true\n  configs:"])
def test_a_chip_is_added_in_either_form(head):
    vendors = load(head + CHIP).vendors
    row = vendors["Ascend999Z"]
    assert [size[:2] for size in row.ladder] == [("quarter", 2000), ("half", 4000), ("", 9000)]
    assert (row.count, row.capacity, row.memory_unit) == ("huawei.com/Z", 10000, 2)
    assert (row.runtime_class, row.hiding_variable) == ("ascend", "ASCEND_VISIBLE_DEVICES")
    assert row.soft_by_default == vendors["Ascend310P"].soft_by_default == ("true" in head)


def test_a_listed_chip_may_take_a_shipped_ones_names_or_change_one_thing():
    vendors = load("""vnpus:
      - {commonWord: Ascend310P3, resourceName: huawei.com/Ascend310P, memoryAllocatable: 100}
      - {commonWord: Ascend910C, superPod: false}
    """).vendors
    assert [row.word for row in vendors.named_by(["huawei.com/Ascend310P"])] == ["Ascend310P3"]
    assert not vendors["Ascend910C"].in_pairs
    assert vendors["Ascend910C"].ladder == SHIPPED["Ascend910C"].ladder


def test_what_is_not_honoured_is_logged(caplog):
    load("metax: {sgpuTopologyAware: true}\nvnpus: [{commonWord: Ascend310P, superPod: true}]")
    assert caplog.messages == [
        "These HAMi settings are not honoured: metax.sgpuTopologyAware, "
        "superPod for Ascend310P, which HAMi ignores too"
    ]


@pytest.mark.parametrize("names", ["[ascend, Moore Threads, dcu]", "Ascend,moorethreads, DCU"])
def test_vendors_are_ignored_by_maker_or_word(names):
    left = {row.word for row in load(f"ignored_vendors: {names}").vendors}
    gone = {row.maker for row in SHIPPED if row.word not in left}
    assert gone == {"Ascend", "Moore Threads", "Hygon"}
    assert "HCU" in left


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("biren: {resourceCountName: amd.com/gpu}", "amd.com/gpu is given to both AMD and Biren"),
        ("nvidia: {resourceCoreName: nvidia.com/gpu}", "nvidia.com/gpu is given twice to NVIDIA"),
        ("""amd: {resourceCountName: "a/b' || true"}""", "amd.resourceCountName is"),
        ("amd: {resourceCountName: cpu}", "an extended resource's name"),
        ("amd: [a]", "amd is"),
        ("hygon: {memoryFactor: 1Gi}", "hygon.memoryFactor is '1Gi'"),
        ("vnpus: [{commonWord: New}]", "New needs memoryAllocatable"),
        ("vnpus: [{resourceName: a/b}]", "vnpus.0.commonWord is missing"),
        ("vnpus: [{commonWord: DCU, memoryAllocatable: 1}]", "commonWord DCU is taken"),
        ("iluvatars: [{commonWord: A}, {commonWord: A}]", "commonWord A is taken"),
        ("iluvatars: [{commonWord: 'a,b'}]", "iluvatars.0.commonWord is 'a,b'"),
        ("iluvatars: [{commonWord: vgpu}]", "vgpu-devices-allocated is given to both NVIDIA"),
        ("ignored_vendors: nvidia", "'nvidia' cannot be ignored"),
        ("ignored_vendors: hygn", "did you mean Hygon?"),
        ("extra_vendors: [{word: amd, count: a/b}]", "there is a vendor amd"),
        ("extra_vendors: [{word: Acme}]", "extra_vendors.0.count is missing"),
        (ACME % ", memry: a/b", "did you mean memory?"),
        (ACME % ", cores: a/b", "cores need memory"),
        (ACME % ", card_name: '{node}-{index}', memory: a/b", "give memory, cores and slots"),
        (ACME % ", patterns: {a/b: '{node.__class__}'}", "may stand in braces"),
        (ACME % ", flags: [hami.io/bind-phase]", "to both the operator and Acme"),
        ("kind: ConfigMap\ndata: {device-config.yaml: 'amd: {}'}", "keep only the text under"),
        ("device-config.yaml: 'amd: {}'", "keep only the text under"),
        ("served_vendors: '{}'", "'served_vendors' is unknown"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(FormatError, match=re.escape(words)):
        load(text)


def test_equal_settings_and_their_publication_give_the_very_same_table():
    text = f"vnpus:{CHIP}iluvatar: {{}}\nignored_vendors: amd\n" + ACME % ", flags: [a/b]"
    settings = load(text)
    data = publication.encode("1", vars(settings))
    assert publication.decode(data).defaults.vendors is settings.vendors is load(text).vendors
    assert OperatorSettings(**settings.model_dump(by_alias=True)).vendors["Acme"].flags == ("a/b",)
    older = orjson.loads(data["settings"])
    del older["served_vendors"]
    published = publication.decode(data | {"settings": orjson.dumps(older).decode()})
    assert published.defaults.vendors is SHIPPED


def ignored(file):
    profiles = yaml.safe_load(file.read_text())["profiles"]
    return [set(each["pluginConfig"][0]["args"]["ignoredResources"]) for each in profiles]


def test_kube_scheduler_ignores_the_tables_resources(tmp_path):
    assert ignored(CHART / "kube-scheduler.yaml") == [SHIPPED.resources] * 2
    (tmp_path / "settings.yaml").write_text(ACME % "" + "\nignored_vendors: Biren")
    files = [CHART / "kube-scheduler.yaml", tmp_path / "out.yaml"]
    arguments = ["scheduler-config", f"--config={tmp_path}/settings.yaml", *map(str, files)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    wanted = SHIPPED.resources - {"birentech.com/gpu"} | {"acme.example/card"}
    assert ignored(files[1]) == [wanted] * 2
