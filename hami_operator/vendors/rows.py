"""The vendors besides NVIDIA, by the names that HAMi's chart gives them."""

from hami_operator.model.cards import WHOLE, Wiring
from hami_operator.model.requests import Bond
from hami_operator.vendors import ascend, enflame, kunlun, metax, neuron
from hami_operator.vendors.seam import Vendor, lists_of, lists_under, pair


def hygon(word: str) -> Vendor:
    name = word.lower()
    return Vendor(
        word=word,
        maker="Hygon",
        register=f"hami.io/node-{name}-register",
        count=f"hygon.com/{name}num",
        memory=f"hygon.com/{name}mem",
        cores=f"hygon.com/{name}cores",
        usual_cores=WHOLE,
        binds_on_one=True,
        use_models=f"hygon.com/use-{name}type",
        ban_models=f"hygon.com/nouse-{name}type",
        **lists_under("hygon.com"),
        **pair(name),
    )


def iluvatar(word: str) -> Vendor:
    return Vendor(
        word=word,
        maker="Iluvatar",
        register=f"hami.io/node-{word}-register",
        count=f"iluvatar.ai/{word}-vgpu",
        memory=f"iluvatar.ai/{word}.vMem",
        cores=f"iluvatar.ai/{word}.vCore",
        memory_unit=256,
        several_are_whole=True,
        name_variable="SOL_CONTINER_NAME",  # The plugin spells it so.
        **lists_of(word),
        **pair(word),
    )


OLDER_ILUVATAR = Vendor(
    word="Iluvatar",
    maker="Iluvatar",
    card_name="{node}-iluvatar-{index}",
    slots=100,
    count="iluvatar.ai/vgpu",
    memory="iluvatar.ai/vcuda-memory",
    cores="iluvatar.ai/vcuda-core",
    memory_unit=256,
    several_are_whole=True,
    only_first=True,
    **lists_under("iluvatar.ai"),
    **pair("iluvatar-vgpu"),
    patterns={
        "iluvatar.ai/predicate-gpu-idx-0": "{indexes}",
        "iluvatar.ai/predicate-time": "{nanoseconds}",
    },
    lock="",
    flags=("iluvatar.ai/gpu-assigned",),
)
"""As until HAMi 2.7. It is in the table only if the settings have that version's section."""
AMD = Vendor(
    word="AMD",
    maker="AMD",
    register="hami.io/node-amd-register",
    has_stock_plugin=True,
    count="amd.com/gpu",
    memory="amd.com/gpumem",
    cores="amd.com/gpucores",
    usual_cores=WHOLE,
    cores_in_units=True,
    use_models="amd.com/use-gputype",
    ban_models="amd.com/nouse-gputype",
    use_uuids="amd.com/use-gpu-uuid",
    ban_uuids="amd.com/nouse-gpu-uuid",
    **pair("amd"),
    writes_model=True,
    variables=("ROCR_VISIBLE_DEVICES", "HSA_CU_MASK", "HIP_DEVICE_MEMORY_LIMIT", "LD_AUDIT"),
    records=("hami.io/amd-cu-allocated",),
)
BIREN = Vendor(
    word="Biren",
    maker="Biren",
    register="hami.io/node-biren-register",
    has_stock_plugin=True,
    count="birentech.com/gpu",
    **lists_under("birentech.com"),
    **pair("Biren"),
    empties_allocated=True,
    variables=("BR_PHY_CARDS",),
)
CAMBRICON = Vendor(
    word="MLU",
    maker="Cambricon",
    card_name="{node}-cambricon-mlu-{index}",
    slots=100,
    count="cambricon.com/vmlu",
    memory="cambricon.com/mlu.smlu.vmemory",
    cores="cambricon.com/mlu.smlu.vcore",
    memory_unit=256,
    usual_cores=WHOLE,
    only_one=True,
    skips_inits=True,
    needs_amounts=True,
    variables=("VIRTUAL_DEVICES", "CAMBRICON_VISIBLE_DEVICES"),
    **lists_under("cambricon.com"),
    **pair("cambricon-mlu"),
    patterns={"CAMBRICON_DSMLU_PROFILE": "{indexes}_{cores}_{memory}"},
    lock="cambricon.com/dsmlu.lock",
    # The plugin has the second spelling, and HAMi the first.
    flags=("CAMBRICON_DSMLU_ASSIGNED", "CAMBRICON_DSMLU_ASSIGHED"),
    records=("CAMBRICON_DSMLU_PROFILE_INSTANCE",),
)
ENFLAME = Vendor(
    word="GCU",
    maker="Enflame",
    card_name="{node}-GCU-{index}",
    has_stock_plugin=True,
    count="enflame.com/gcu",
    **pair("enflame-gcu"),
    nominal=(100, WHOLE),
    lock="",
)
KUNLUN = Vendor(
    word="kunlun",
    maker="Kunlun",
    card_name="{node}-kunlun-{index}",
    has_stock_plugin=True,
    wiring=Wiring.WINGS,
    count="kunlunxin.com/xpu",
    **lists_of("xpu"),
    second_lists=kunlun.SECOND_LISTS,
    allocated="hami.io/kunlun-allocated",
    nominal=(kunlun.MEMORY, WHOLE),
    patterns={"BAIDU_COM_DEVICE_IDX": "{indexes}"},
    lock="",
)
METAX = Vendor(
    word="Metax-GPU",
    maker="MetaX",
    card_name="{node}-metax-{index}",
    has_stock_plugin=True,
    count="metax-tech.com/gpu",
    **pair("metax-gpu"),
    nominal=(65536, WHOLE),
    lock="",
)
MOORE_THREADS = Vendor(
    word="Mthreads",
    maker="Moore Threads",
    card_name="{node}-mthreads-{index}",
    slots=100,
    count="mthreads.com/vgpu",
    memory="mthreads.com/sgpu-memory",
    cores="mthreads.com/sgpu-core",
    memory_unit=512,
    whole_cores=16,
    allowed_memory=(2, 4, 8, 16, 32, 64, 96),
    several_are_whole=True,
    memory_is_total=True,
    bond=Bond.TOGETHER,
    several_key="mthreads.com/request-gpu-num",
    **lists_under("mthreads.ai"),
    allocated="hami.io/mthreads-vgpu-devices-allocated",
    patterns={
        "mthreads.com/gpu-index": "{indexes}",
        "mthreads.com/predicate-node": "{node}",
        "mthreads.com/predicate-time": "{nanoseconds}",
    },
    lock="",
)
VASTAI = Vendor(
    word="Vastai",
    maker="Vastai",
    register="hami.io/node-va-register",
    has_stock_plugin=True,
    group="AIC",
    count="vastaitech.com/va",
    **lists_under("vastaitech.com"),
    **pair("Vastai"),
)

ROWS = (
    AMD,
    *ascend.CHIPS,
    neuron.NEURON,
    BIREN,
    CAMBRICON,
    ENFLAME,
    enflame.DRS,
    hygon("DCU"),
    hygon("HCU"),
    *map(iluvatar, ("MR-V100", "MR-V50", "BI-V150", "BI-V100")),
    KUNLUN,
    kunlun.SHARED,
    METAX,
    metax.SHARED,
    MOORE_THREADS,
    VASTAI,
)
