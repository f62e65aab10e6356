"""The GPU nodes: their agents, their runtime and what they have registered."""

from hami_operator.console import client as api
from hami_operator.console.findings import Verdict, Verdicts
from hami_operator.console.installation import Installation, pod_spec
from hami_operator.console.states import STATE_TAINTS
from hami_operator.console.text import counted, natural, some
from hami_operator.formats import Json, names
from hami_operator.formats.hosts import read_hosts
from hami_operator.formats.inventories import Inventory, read_inventory
from hami_operator.formats.refusals import words
from hami_operator.formats.selectors import read_labels, read_taints
from hami_operator.model.nodes import Node
from hami_operator.model.refusals import Reason, Refusal
from hami_operator.model.selectors import NODE_NAME, Taint, selects
from hami_operator.vendors import Vendor


def selected(daemons: Json | None, nodes: list[Json]) -> list[Json]:
    """The nodes that a DaemonSet is meant for, whether or not their taints let it in."""
    alternatives = read_hosts({}, pod_spec(daemons)).alternatives if daemons else ()
    return [
        body
        for body in nodes
        for labels in [read_labels(body["metadata"]).set(NODE_NAME, name_of(body))]
        if any(selects(wanted, labels) for wanted in alternatives)
    ]


def for_agents(site: Installation) -> list[Json]:
    return [body for each in site.agents for body in selected(each, site.nodes)]


def ours(site: Installation) -> list[Json]:
    """The nodes that have a registration, or are meant for our agent."""
    meant = set(map(name_of, for_agents(site)))
    register = site.vendors.default.register
    found = [b for b in site.nodes if name_of(b) in meant or annotation(b, register)]
    return sorted(found, key=lambda body: natural(name_of(body)))


def theirs(site: Installation) -> list[Node]:
    """The nodes under NVIDIA's own plugin."""
    known = set(map(name_of, ours(site)))
    others = (site.default_part(body) for body in site.nodes if name_of(body) not in known)
    return [node for node in others if node.devices]


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


def annotation(body: Json, key: str) -> str:
    return str((body["metadata"].get("annotations") or {}).get(key, ""))


def agents(site: Installation) -> Verdicts:
    kept_off: dict[Taint, list[str]] = {}
    tolerations = read_hosts({}, pod_spec(site.agent)).tolerations
    for body in sorted(for_agents(site), key=lambda body: natural(name_of(body))):
        for taint in read_taints(body["spec"]):
            tolerated = any(each.tolerates(taint) for each in tolerations)
            if not tolerated and not taint.key.startswith(STATE_TAINTS):
                kept_off.setdefault(taint, []).append(name_of(body))
    for taint, nodes in kept_off.items():
        where = "the value agent.tolerations" if site.release else "manifests/agent.yaml"
        yield Verdict(
            "failed",
            f"{some(nodes)}: the taint {taint.key}:{taint.effect} keeps the agent off",
            f"add the toleration {{key: {taint.key}, operator: Exists}} to {where}",
        )
    if wanted := sum(each["status"].get("desiredNumberScheduled", 0) for each in site.agents):
        ready = sum(each["status"].get("numberReady", 0) for each in site.agents)
        fix = f"kubectl -n {site.home} get pods -o wide -l app.kubernetes.io/component=agent"
        if ready < wanted:
            yield Verdict("failed", f"{ready} of {wanted} are ready", fix)
        else:
            yield Verdict("ok", f"{ready} of {wanted} ready")
    elif any(site.default_part(body).cards for body in site.nodes):
        yield Verdict("ok", "none; the cards are registered by another device plugin")
    elif not kept_off and other_inventories(site):
        yield Verdict("ok", f"none; only {site.vendors.default.maker}'s cards need the agent")
    elif not kept_off:
        yield Verdict("failed", "no node runs the agent", _start_an_agent(site))


def _start_an_agent(site: Installation) -> str:
    if not site.agent:
        return site.reapply("agent.enabled=true")
    labels = pod_spec(site.agent).get("nodeSelector") or {}
    return " ".join(["kubectl label node NODE", *map("=".join, labels.items())])


def runtime(site: Installation) -> Verdicts:
    """The agent chooses how to hand cards over by what the runtime does for its own container."""
    if not site.published.version:
        return
    of_pods = site.published.settings.runtime_class
    of_agent = pod_spec(site.agent).get("runtimeClassName", "") if site.agent else of_pods
    wanted = of_agent or of_pods
    absent = [
        name
        for name in sorted({of_pods, of_agent} - {""})
        if not site.client.find(api.RUNTIME_CLASSES, name)
    ]
    if absent:
        message = f"there is no RuntimeClass {some(absent)}, so no pod that names it is created"
        fix = f"see kubectl get runtimeclass for NVIDIA's, then {set_runtime_class(site, 'NAME')}"
        yield Verdict("failed", message, fix)
    elif of_pods != of_agent:
        message = f"the agent has {_runtime(of_agent)}, and GPU pods get {_runtime(of_pods)}"
        if of_pods:
            yield Verdict("warning", message, set_runtime_class(site, wanted))
        else:
            message += "; without the driver, no program in them may start"
            yield Verdict("failed", message, set_runtime_class(site, wanted))
    else:
        yield Verdict("ok", f"GPU pods get {_runtime(wanted)}")


def _runtime(name: str) -> str:
    return f"RuntimeClass {name}" if name else "the node's default runtime"


def set_runtime_class(site: Installation, name: str) -> str:
    if site.release:
        return site.reapply(f"runtimeClass={name}")
    return (
        f"set runtime_class: {name} in manifests/settings.yaml and runtimeClassName: {name} in "
        "manifests/agent.yaml, and apply again"
    )


def registrations(site: Installation) -> Verdicts:
    troubles: dict[tuple[str, str], list[str]] = {}
    meant = set(map(name_of, for_agents(site)))
    counts, vendor = [], site.vendors.default
    for body in ours(site):
        node = site.default_part(body)
        counts += [len(node.cards)] if node.cards else []
        if node.problem:
            what, fix = _problem(body, node.problem, vendor)
            displaced = node.problem.reason is Reason.DISPLACED
            if (node.lock_free or displaced) and node.name not in meant:
                fix += (
                    "; if the node is to be shared no more, run kubectl annotate node NODE "
                    f"{vendor.register}- {vendor.links}- {names.PAUSED}-"
                )
            troubles.setdefault((what, fix), []).append(node.name)
        for card in node.cards:
            if not card.healthy:
                key = ("unhealthy", "see the log of the agent on that node")
                troubles.setdefault(key, []).append(f"{node.name} card {card.index}")
    for (what, fix), places in troubles.items():
        yield Verdict("failed", f"{some(places)}: {what}", fix)
    others = theirs(site)
    if marked := sorted((node.name for node in others if not node.foreign), key=natural):
        yield Verdict(
            "warning",
            f"{some(marked)}: no GPU pod is placed under NVIDIA's own plugin here, since a "
            "former agent's annotation says that an agent is to come",
            f"kubectl annotate node NODE {names.PAUSED}-",
        )
    if counts:
        found = f"{counted(sum(counts), 'card')} on {counted(len(counts), 'node')}"
        if others:
            found += f"; {counted(len(others), 'node')} left to NVIDIA's own plugin"
        yield Verdict("ok", found)
    elif not (troubles or other_inventories(site)):
        yield Verdict("failed", "no node has registered a card", "run the agent on the GPU nodes")


def other_inventories(site: Installation) -> list[tuple[str, Inventory]]:
    """By node, what the plugins of the other vendors offer or have registered."""
    found = []
    for body in sorted(site.nodes, key=lambda body: natural(name_of(body))):
        keys = (*(body["metadata"].get("annotations") or ()), *body["status"].get("capacity", ()))
        for vendor in site.vendors.named_by(keys):
            if not vendor.is_default:
                each = read_inventory(body, vendor)
                if each.devices or each.foreign or each.problem != Refusal(Reason.UNREGISTERED):
                    found.append((name_of(body), each))
    return found


def _problem(body: Json, problem: Refusal, vendor: Vendor) -> tuple[str, str]:
    """The cause and the fix. An agent that has paused its node may know them better."""
    paused = annotation(body, names.PAUSED)
    told = problem.reason in (Reason.PLUGIN_DOWN, Reason.UNREGISTERED) and " " in paused
    what, _, fix = (paused if told else words(problem, vendor)).rpartition("; ")
    return (what, fix) if what else (fix, "see the log of the agent on that node")
