"""What each dashboard shows."""

from typing import Any

from manifests.monitoring.source.panels import (
    BYTES,
    COUNT,
    PART,
    PERCENT,
    RATE,
    SECONDS,
    Column,
    board,
    choice,
    figure,
    graph,
    table,
    vendor_choice,
)

CARD = "node, device_uuid, device_index, device_type"
SHARE = "namespace, pod, container_index, device_uuid"
TENANT = "namespace, pod, container, device_uuid"
POD = "namespace, pod"


def ours(series: str, *matchers: str) -> str:
    """One of our own series, for the chosen vendor."""
    return f"hami_operator_{series}{{{', '.join((*matchers, VENDOR))}}}"


def hamis(series: str, on: str = "node, device_uuid") -> str:
    """HAMi's series have no label for the vendor, so they are told apart by their cards."""
    return f"({series} and on ({on}) {AVAILABLE})"


def percent(cores: str) -> str:
    """Of a card, whatever units its cores are counted in."""
    whole = f"max by (node, device_uuid) ({ours('card_whole_cores')})"
    return f"(100 * {cores} / on (node, device_uuid) group_left () {whole} or {cores})"


VENDOR = 'vendor=~"$vendor"'
CAPACITY, ALLOCATED = "hami_gpu_memory_limit_bytes", "hami_gpu_memory_allocated_bytes"
CORES, CORES_ALLOCATED = "hami_gpu_core_limit_ratio", "hami_gpu_core_allocated_ratio"
USED, BUSY = "hami_host_gpu_memory_used_bytes", "hami_host_gpu_utilization_ratio"
HELD, CORES_HELD = "hami_vgpu_memory_allocated_bytes", "hami_vgpu_core_allocated_ratio"
POD_USED, POD_BUSY = "hami_vgpu_memory_used_bytes", "hami_container_device_utilization_ratio"
AVAILABLE, SHARERS = ours("card_available"), "hami_gpu_shared_count"
WAITING = ours("waiting_pods")
STRANDED = "Free, but on cards that can take no new pod: out of service, or out of something else."


def vendors() -> Any:
    return vendor_choice("hami_operator_card_available or hami_operator_waiting_pods > 0")


def total(series: str, identity: str = CARD, by: str = "") -> str:
    """Around a failover or a restart Prometheus has the same series from two targets."""
    return f"sum{f' by ({by}) ' if by else ''}(max by ({identity}) ({series}))"


def whole_free(by: str = "") -> str:
    free = f"({SHARERS} == bool 0) * ignoring (vendor) {AVAILABLE}"
    return total(f"{free} unless on (node) hami_operator_node_problem", by=by)


def cluster() -> tuple[str, str]:
    capacity, allocated, used = map(hamis, (CAPACITY, ALLOCATED, USED))
    stranded = total(ours("node_stranded_memory_bytes"), "node")
    return board(
        "hami-cluster",
        "GPUs / Cluster",
        [vendors()],
        figure("Cards", COUNT, f"count(max by ({CARD}) ({AVAILABLE}))"),
        figure("Whole cards free", COUNT, whole_free()),
        figure("Memory allocated", PART, f"{total(allocated)} / {total(capacity)}"),
        figure("Memory really used", PART, f"{total(used)} / {total(capacity)}"),
        figure("Memory stranded", BYTES, stranded, STRANDED),
        figure("Waiting pods", COUNT, total(WAITING, "reason")),
        graph(
            "Memory",
            BYTES,
            {
                "Capacity": total(capacity),
                "Allocated": total(allocated),
                "Really used": total(used),
                "Stranded": stranded,
            },
            f"Stranded: {STRANDED}",
        ),
        graph(
            "Compute, in cards",
            COUNT,
            {
                "Capacity": f"{total(percent(hamis(CORES)))} / 100",
                "Allocated": f"{total(percent(hamis(CORES_ALLOCATED)))} / 100",
                "Really used": f"{total(hamis(BUSY))} / 100",
                "Stranded": f"{total(ours('node_stranded_cores'), 'node')} / 100",
            },
            f"Stranded: {STRANDED}",
        ),
        graph(
            "Memory allocated, top ten namespaces",
            BYTES,
            {"{{namespace}}": f"topk(10, {total(hamis(HELD), SHARE, 'namespace')})"},
        ),
        graph("Waiting pods", COUNT, {"{{reason}}": f"max by (reason) ({WAITING}) > 0"}),
        table(
            "Models",
            {"device_type": "Model"},
            Column("Cards", COUNT, f"count by (device_type) (max by ({CARD}) ({AVAILABLE}))"),
            Column("Whole cards free", COUNT, whole_free("device_type")),
            Column("Out of service", COUNT, total(f"1 - {AVAILABLE}", by="device_type")),
            Column("Memory", BYTES, total(capacity, by="device_type")),
            Column("Allocated", BYTES, total(allocated, by="device_type")),
        ),
        table(
            "Nodes",
            {"node": "Node"},
            Column("Whole cards free", COUNT, whole_free("node")),
            Column("Memory", BYTES, total(capacity, by="node")),
            Column("Allocated", BYTES, total(allocated, by="node")),
            Column("Really used", BYTES, total(used, by="node")),
            Column("Stranded", BYTES, f"max by (node) ({ours('node_stranded_memory_bytes')})"),
        ),
        *queues(),
    )


def queues() -> list[Any]:
    def cards(amount: str) -> str:
        return total(ours(f"queue_{amount}_cards"), "queue, model", "queue")

    return [
        table(
            "Queues, in cards",
            {"queue": "Queue"},
            Column("Used", COUNT, cards("used")),
            Column("Guaranteed", COUNT, cards("honoured")),
            Column("Borrowed", COUNT, cards("borrowed")),
            Column("Waiting", COUNT, cards("waiting")),
            Column("Unmet", COUNT, cards("unmet")),
            Column("Waiting pods", COUNT, f"max by (queue) ({ours('queue_waiting_pods')})"),
            about="A parent's figures include its descendants'.",
        ),
        graph("Cards used, top ten queues", COUNT, {"{{queue}}": f"topk(10, {cards('used')})"}),
        graph(
            "Cards borrowed, top ten queues",
            COUNT,
            {"{{queue}}": f"topk(10, {cards('borrowed')})"},
        ),
        graph(
            "Guarantee unmet, top ten queues",
            COUNT,
            {"{{queue}}": f"topk(10, {cards('unmet')})"},
            "Cards that waiting pods could use of the guarantee and have not got.",
        ),
        graph(
            "Cards kept for pods that have waited long",
            COUNT,
            {"Cards": f"max({ours('drain_cards')})", "Drains": f"max({ours('drains')})"},
        ),
    ]


def node() -> tuple[str, str]:
    def here(series: str) -> str:
        return hamis(series + '{node="$node"}')

    def each(query: str) -> str:
        return f"max by (device_index, device_uuid) ({query})"

    def cards(series: str) -> str:
        return each(here(series))

    def instances(*matchers: str) -> str:
        series = ours("mig_instance_bytes", 'node="$node"', *matchers)
        return f"max by ({', '.join(instance)}) ({series})"

    def tenants(series: str) -> str:
        # The agent's container series have no node, as in HAMi.
        return total(f"{series} and on (device_uuid) {available}", TENANT, where)

    available = ours("card_available", 'node="$node"')
    cores = each(percent(here(CORES_ALLOCATED)))
    instance = {
        "device_index": "Card",
        "placement_start": "First unit",
        "placement_size": "Units",
        "profile": "Profile",
        "namespace": "Namespace",
        "pod": "Pod",
    }
    made = instances('mig_uuid!=""')
    card, where = "Card {{device_index}}", f"{POD}, device_uuid"
    return board(
        "hami-node",
        "GPUs / Node and card",
        [vendors(), choice("node", AVAILABLE)],
        figure("Cards", COUNT, f"count({each(available)})"),
        figure("Out of service", COUNT, f"sum(1 - {each(available)})"),
        figure(
            "Containers", COUNT, f"sum({cards(SHARERS)})", "Counted once on each of their cards."
        ),
        figure("Memory allocated", PART, f"sum({cards(ALLOCATED)}) / sum({cards(CAPACITY)})"),
        figure("Memory really used", PART, f"sum({cards(USED)}) / sum({cards(CAPACITY)})"),
        figure("Utilisation", PERCENT, f"avg({cards(BUSY)})"),
        graph("Memory allocated", BYTES, {card: cards(ALLOCATED)}),
        graph("Memory really used", BYTES, {card: cards(USED)}),
        graph("Cores allocated", PERCENT, {card: cores}),
        graph("Utilisation", PERCENT, {card: cards(BUSY)}),
        table(
            "Cards",
            {"device_index": "Card", "device_uuid": "UUID"},
            Column("Allocated", BYTES, cards(ALLOCATED)),
            Column("Memory", BYTES, cards(CAPACITY)),
            Column("Really used", BYTES, cards(USED)),
            Column("Unaccounted", BYTES, cards("hami_host_gpu_memory_unaccounted_bytes")),
            Column("Cores allocated", PERCENT, cores),
            Column("Containers", COUNT, cards(SHARERS)),
            Column("In service", "bool_yes_no", each(available)),
        ),
        table(
            "Pods",
            {"namespace": "Namespace", "pod": "Pod", "device_uuid": "Card"},
            Column("Allocated", BYTES, total(here(HELD), SHARE, where)),
            Column("Really used", BYTES, tenants(POD_USED)),
            Column("Cores allocated", PERCENT, total(percent(here(CORES_HELD)), SHARE, where)),
            Column("Utilisation", PERCENT, tenants(POD_BUSY)),
        ),
        table(
            "MIG instances",
            instance,
            Column("Memory", BYTES, instances()),
            Column("Created", "bool_yes_no", f"{made} > bool 0 or 0 * {instances()}"),
            about="Those that pods have reserved. Each is created as its pod starts.",
        ),
    )


def namespace() -> tuple[str, str]:
    chosen = 'namespace=~"$namespace"'

    def here(series: str) -> str:
        return f"{series}{{{chosen}}}"

    def held(by: str = "") -> str:
        return total(hamis(here(HELD)), SHARE, by)

    def cores_held(by: str = "") -> str:
        return total(percent(hamis(here(CORES_HELD))), SHARE, by)

    def used(by: str = "", series: str = POD_USED) -> str:
        return total(hamis(here(series), "device_uuid"), TENANT, by)

    def quota(series: str) -> str:
        return f"max by (namespace, quota, resource) ({ours(series, chosen)})"

    def among_idlest(query: str) -> str:
        return f"({query}) and on ({POD}) {idlest}"

    # A pod that has never touched CUDA has no series of use. It counts as using nothing,
    # provided that an agent watches its card.
    watched = f"{here(HELD)} and on (device_uuid) {BUSY}"
    nothing = f"0 * {total(watched, SHARE, POD)}"
    peak = f"{total(f'max_over_time({here(POD_USED)}[$__range])', TENANT, POD)} or {nothing}"
    mean = f"{total(f'avg_over_time({here(POD_BUSY)}[$__range])', TENANT, POD)} or {nothing}"
    idlest = f"topk(50, clamp_min({held(POD)} - ({peak}), 0))"
    pod, pods = "{{namespace}}/{{pod}}", hamis(here(CORES_HELD))
    quota_part = f"{quota('quota_used')} / ({quota('quota_limit')} > 0)"
    return board(
        "hami-namespace",
        "GPUs / Namespace and pod",
        [vendors(), choice("namespace", CORES_HELD, several=True)],
        figure("Pods", COUNT, f"count({cores_held(POD)})"),
        figure("Memory allocated", BYTES, held()),
        figure("Memory really used", BYTES, used()),
        figure("Compute allocated, in cards", COUNT, f"{cores_held()} / 100"),
        figure("Compute really used, in cards", COUNT, f"{used(series=POD_BUSY)} / 100"),
        figure(
            "Paused containers",
            COUNT,
            total(f"{here('hami_container_blocked')} and on ({POD}) {pods}", f"{POD}, container"),
            "Held back while a container of higher priority runs on their card.",
        ),
        table(
            "Pods that hold much and use little",
            {"namespace": "Namespace", "pod": "Pod"},
            Column("Never used", BYTES, idlest),
            Column("Allocated", BYTES, among_idlest(held(POD))),
            Column("Peak use", BYTES, among_idlest(peak)),
            Column("Cores allocated", PERCENT, among_idlest(cores_held(POD))),
            Column("Mean utilisation", PERCENT, among_idlest(mean)),
            about="The 50 pods with the most memory that they never used in the time range.",
        ),
        table(
            "Namespaces",
            {"namespace": "Namespace"},
            Column("Allocated", BYTES, held("namespace")),
            Column("Really used", BYTES, used("namespace")),
            Column("Cores allocated", PERCENT, cores_held("namespace")),
            Column("Utilisation", PERCENT, used("namespace", POD_BUSY)),
        ),
        graph("Memory", BYTES, {"Allocated": held(), "Really used": used()}),
        graph("Quota used", PART, {"{{namespace}}/{{quota}} {{resource}}": quota_part}),
        graph("Memory really used, top ten pods", BYTES, {pod: f"topk(10, {used(POD)})"}),
        graph("Utilisation, top ten pods", PERCENT, {pod: f"topk(10, {used(POD, POD_BUSY)})"}),
    )


def scheduler() -> tuple[str, str]:
    def rate(series: str, by: str = "") -> str:
        return f"sum{f' by ({by}) ' if by else ''}(rate({series}[$__rate_interval]))"

    def timing(name: str) -> dict[str, str]:
        buckets = rate(f"hami_operator_{name}_seconds_bucket", "le")
        return {f"p{n}": f"histogram_quantile({n / 100}, {buckets})" for n in (50, 99)}

    def replicas(query: str) -> dict[str, str]:
        return {"{{instance}}": f"{query} and on (job, instance) hami_operator_leader"}

    problems = ours("node_problem", 'reason!="NodeUnregistered"')
    return board(
        "hami-scheduler",
        "GPUs / Scheduler",
        [vendors()],
        figure("Leaders", COUNT, "sum(hami_operator_leader)", "No GPU pod is placed without one."),
        figure("Replicas", COUNT, "count(hami_operator_leader)"),
        figure("Agents", COUNT, "count(max by (node) (hami_agent_build_info))"),
        figure("Waiting pods", COUNT, total(WAITING, "reason")),
        figure(
            "Nodes out of service",
            COUNT,
            f"count(max by (node) ({problems})) or 0 * max(hami_operator_leader)",
        ),
        figure(
            "Misrouted pods",
            COUNT,
            f"max({ours('misrouted_pods')})",
            "They ask for GPUs and name another scheduler.",
        ),
        graph(
            "Decisions",
            RATE,
            {"{{result}}": rate("hami_operator_decision_seconds_count", "result")},
        ),
        graph("Time to decide", SECONDS, timing("decision")),
        graph("Binds", RATE, {"{{result}}": rate("hami_operator_bind_seconds_count", "result")}),
        graph(
            "Time to bind", SECONDS, timing("bind"), "It includes waiting for a lock or a group."
        ),
        graph("Admissions", RATE, {"{{result}}": rate("hami_operator_admissions_total", "result")}),
        graph(
            "Allocations on the nodes",
            RATE,
            {"{{outcome}}": rate("hami_agent_allocations_total", "outcome")},
        ),
        graph(
            "Pods under way",
            COUNT,
            {
                "Waiting": total(WAITING, "reason"),
                "Outside kube-scheduler": f"max({ours('outside_pods')})",
                "With room kept for them": f"max({ours('claims')})",
                "Being bound": f"max({ours('holds')})",
            },
        ),
        graph(
            "Interventions",
            RATE,
            {
                "Wakes": rate("hami_operator_wakes_total"),
                "Evictions": rate("hami_operator_evictions_total"),
                "Reclaims": rate("hami_operator_reclaims_total"),
                "Idle pods evicted": rate("hami_operator_idle_evictions_total"),
                "Moves": rate("hami_operator_moves_total"),
                "Drains begun": rate("hami_operator_drains_begun_total"),
                "Expired holds": rate("hami_operator_expired_holds_total"),
                "Repairs of the books": rate("hami_operator_drift_repairs_total"),
            },
        ),
        graph(
            "CPU, in cores", COUNT, replicas("rate(process_cpu_seconds_total[$__rate_interval])")
        ),
        graph("RAM", BYTES, replicas("process_resident_memory_bytes")),
        graph(
            "Time since a watch last heard from the API server",
            SECONDS,
            {"{{kind}}": "max by (kind) (hami_operator_cache_age_seconds)"},
        ),
        graph(
            "Lag of the event loop",
            SECONDS,
            {
                "{{instance}}": "histogram_quantile(1, "
                f"{rate('hami_operator_loop_lag_seconds_bucket', 'instance, le')})"
            },
            "The longest stall, rounded up to a bucket. Every call to that replica waits as long.",
        ),
    )


ALL = (cluster(), node(), namespace(), scheduler())
