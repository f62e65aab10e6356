"""Each limit on a pod's size, at the limit and just past it."""

import pytest

from hami_operator.admission.mutation import admit
from hami_operator.formats import FormatError, names
from hami_operator.formats.publication import PublicSettings
from tests.bodies import container, pod_body

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MODES = "nvidia.com/vgpu-mode"
LISTS = (
    *(f"nvidia.com/{v}-gpu{what}" for v in ("use", "nouse") for what in ("type", "uuid")),
    MODES,
)
KIB = 1024


def with_spec(**spec):
    return pod_body(gpu=1, spec=spec)


def annotation_bytes(count, letter="x"):
    whole, rest = divmod(count - len("note"), len(letter.encode()))
    return pod_body(gpu=1, annotations={"note": letter * whole + "x" * rest})


def containers(count):
    return pod_body("a", container(gpu=1), *(container(f"c{n}") for n in range(count - 1)))


def init_containers(count):
    return pod_body(gpu=1, init=[container(f"c{n}", sidecar=n % 2) for n in range(count - 1)])


def gpu_containers(count):
    users = [container(f"c{n}", gpu=1) for n in range(count - 2)]
    others = container("plain"), container("zero", gpu=0), container("implied", mem=100)
    return pod_body("a", *users, *others, init=[container("first", gpu=1)])


def listing(key):
    def build(count):
        entries = ["hami-core" if key == MODES else f"e{n}" for n in range(count)]
        return pod_body(gpu=1, annotations={key: ", ".join(entries) + ","})

    return build


def members(count):
    annotations = {names.GROUP_MINIMUM: f" {count} "}
    return pod_body(gpu=1, labels={names.GROUP_LABEL: "run"}, annotations=annotations)


def pod_rules(count):
    """Of all three kinds. Preferences do not count."""
    rules = [{"topologyKey": f"k{n}", "labelSelector": {}} for n in range(count)]
    spreads = [rule | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} for rule in rules[20:]]
    soft = spreads[0] | {"whenUnsatisfiable": "ScheduleAnyway"}
    affinity = {"podAffinity": {REQUIRED: rules[:10]}, "podAntiAffinity": {REQUIRED: rules[10:20]}}
    return with_spec(affinity=affinity, topologySpreadConstraints=[*spreads, soft])


def labels(count):
    return {f"k{n}": "v" for n in range(count)}


def node_selector(count):
    return with_spec(nodeSelector=labels(count))


def node_terms(count):
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in labels(count)]
    return with_spec(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})


def pod_terms(count):
    rule = {"topologyKey": "zone", "labelSelector": {"matchLabels": labels(count)}}
    return with_spec(affinity={"podAntiAffinity": {REQUIRED: [rule]}})


def tolerations(count):
    return with_spec(tolerations=[{"key": key, "operator": "Exists"} for key in labels(count)])


def host_ports(count):
    ports = [{"containerPort": n, "hostPort": n} for n in range(1, count + 1)]
    return pod_body("a", container(gpu=1) | {"ports": ports})


def mixed_terms(count):
    pod = host_ports(count - 600)
    pod["spec"] |= {"nodeSelector": labels(300), "tolerations": [{"key": k} for k in labels(300)]}
    return pod


def limit(build, most, message, name=None):
    return pytest.param(build, most, message, id=name or build.__name__)


TOO_LONG = "193 KiB of annotations, and the limit is 192; shorten"
TOO_MANY_TERMS = "1025 selector requirements, tolerations and host ports, and the limit is 1024"
LIMITS = [
    limit(annotation_bytes, 192 * KIB, TOO_LONG),
    limit(lambda count: annotation_bytes(count, "é"), 192 * KIB, TOO_LONG, "wide_letters"),
    limit(containers, 256, "257 containers, and the limit is 256; split"),
    limit(init_containers, 256, "257 containers, and the limit is 256; split"),
    limit(gpu_containers, 32, "33 containers with GPUs, and the limit is 32; split"),
    *(
        limit(listing(k), 256, f"257 entries in {k}, and the limit is 256; select", k)
        for k in LISTS
    ),
    limit(members, 1024, "is 1025, and at most 1024 pods can start together; lower"),
    limit(pod_rules, 32, "33 required rules between pods, and the limit is 32; merge"),
    *(
        limit(build, 1024, TOO_MANY_TERMS)
        for build in (node_selector, node_terms, pod_terms, tolerations, host_ports, mixed_terms)
    ),
]


@pytest.mark.parametrize(("build", "most", "message"), LIMITS)
def test_a_pod_is_admitted_at_the_limit_and_refused_just_past_it(build, most, message):
    settings = PublicSettings()
    assert admit(build(most), settings).pod["spec"]["schedulerName"] in settings.defaults.profiles
    with pytest.raises(FormatError, match=message):
        admit(build(most + 1), settings)


@pytest.mark.parametrize(("build", "most", "_message"), LIMITS)
def test_the_limits_do_not_bind_another_schedulers_pods(build, most, _message):
    pod = build(most + 1)
    pod["spec"]["schedulerName"] = "other"
    assert admit(pod, PublicSettings()).pod == pod
