"""Every shipped query, on a real Prometheus that scrapes the operator and an agent."""

import asyncio
import math
import re
import subprocess
import time
from contextlib import suppress
from string import Template
from urllib.parse import urlsplit

import aiohttp
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from hami_operator.cluster.api import path
from hami_operator.metrics.exposition import Exposition
from hami_operator.model.books import Snapshot
from hami_operator.sandbox import binaries
from hami_operator.sandbox.installation import MANIFESTS
from hami_operator.sandbox.processes import free_port
from hami_operator.vendors.nvidia import NVIDIA
from tests.agent.process import AgentProcess, agent_kubeconfig, simulated_card
from tests.agent.values import MIB, A, B, put_region, region_bytes
from tests.lab import eventually, open_lab
from tests.metrics.mixed import VASTAI, half_of_threads, one_instance, with_case
from tests.monitoring.shipped import ALERTS, DASHBOARDS, LEGACY, rules

CARDS = [
    simulated_card(A, 0, used=2500 * MIB, utilization=40),
    simulated_card(B, 1, used=300 * MIB),
]
REGION_USE = 2012 * MIB


class Prometheus:
    def __init__(self, session, port, node):
        self._session, self._url = session, f"http://127.0.0.1:{port}/api/v1/query"
        self._variables = {
            "node": node,
            "vendor": "NVIDIA|",
            "namespace": ".+",
            "__range": "1h",
            "__rate_interval": "1h",
        }

    async def query(self, text, **chosen):
        """Pairs of labels and value."""
        query = Template(text).safe_substitute(self._variables | chosen)
        async with self._session.post(self._url, data={"query": query}) as response:
            answer = await response.json()
        assert answer["status"] == "success", (text, answer)
        return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

    async def until(self, text):
        async def probe():
            with suppress(aiohttp.ClientError):
                return await self.query(text)

        await eventually(probe, text)

    async def panel(self, board, title, kind="stat", **chosen):
        (panel,) = (
            p for p in DASHBOARDS[board]["panels"] if (p["title"], p["type"]) == (title, kind)
        )
        return [await self.query(target["expr"], **chosen) for target in panel["targets"]]

    async def figure(self, board, title, **chosen):
        [[(_, value)]] = await self.panel(board, title, **chosen)
        return value


@pytest.fixture(scope="module")
async def lab(sandbox):
    async with open_lab(sandbox) as lab:
        yield lab


@pytest.fixture(scope="module")
async def others(lab):
    """The address of a page with two more vendors' series, and with one MIG instance's."""
    books = with_case(half_of_threads(Snapshot(), "m1"), VASTAI, "v1")
    page = b"".join(Exposition().render(books))
    cut = Exposition().render(one_instance(Snapshot(), lab.node_name()))
    page += b"".join(re.findall(rb"(?m)^hami_operator_mig_instance_bytes.*\n", b"".join(cut)))

    async def scrape(_):
        return web.Response(body=page, content_type="text/plain")

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    async with TestServer(app) as server:
        yield f"{server.host}:{server.port}"


@pytest.fixture(scope="module")
async def prometheus(lab, others, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    node = await lab.node(
        cards=[c._replace(uuid=u) for c, u in zip(lab.cards(count=2), (A, B), strict=True)]
    )
    spare = lab.cards("n2", 2, model="Tesla T4", memory=8000)
    await lab.node("n2", [spare[0], spare[1]._replace(healthy=False)])
    kubeconfig = await agent_kubeconfig(lab.sandbox, node)
    with AgentProcess(folder, kubeconfig, node, CARDS, monitor_only=True) as agent:
        operator = urlsplit(lab.sandbox.state.replicas[0].url("")).netloc
        # Scraped twice over, as it is for a moment when another replica takes the lead.
        jobs = {
            "hami-operator": operator,
            "again": operator,
            "others": others,
            "hami-agent": urlsplit(agent.url).netloc,
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [
                {"job_name": job, "honor_labels": True, "static_configs": [{"targets": [target]}]}
                for job, target in jobs.items()
            ],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": ALERTS + LEGACY}))
        program = await binaries.install(["prometheus"]) / "prometheus"
        command = [program, f"--web.listen-address=127.0.0.1:{port}"]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, stderr=subprocess.DEVNULL
        )
        try:
            async with aiohttp.ClientSession() as session:
                prometheus = Prometheus(session, port, node)
                await prometheus.until("sum(up) == 4")
                await put_to_work(lab, agent)
                await prometheus.until(
                    "min(hami_operator_waiting_pods{reason='CardTooSmall',job!='others'}) == 1"
                )
                await prometheus.until("min(hami_operator_queue_waiting_pods) == 1")
                await prometheus.until("vGPU_device_memory_usage_in_bytes")
                await prometheus.until("count(vGPUMemoryAllocated) == 4")
                yield prometheus
        finally:
            process.kill()
            await process.wait()


async def put_to_work(lab, agent):
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "64000"}}}
    await lab.sandbox.plane.kubectl(
        "create",
        "-n",
        lab.namespace,
        "-f-",
        stdin=yaml.safe_dump(quota | {"apiVersion": "v1", "kind": "ResourceQuota"}),
    )

    async def counted():
        return (await lab.api.get(path("resourcequotas", lab.namespace, "team")))["status"]

    await eventually(counted)
    await lab.queue({"guaranteed": 1})
    on_a, on_b = ({NVIDIA.use_uuids: card} for card in (A, B))
    busy = await lab.run("busy", mem=3000, cores=30, annotations=on_a)
    put_region(agent.regions, busy["metadata"]["uid"], region_bytes([A], last_kernel=time.time()))
    await lab.run("idle", mem=9000, annotations=on_a)
    await lab.run("greedy", mem=4000, cores=100, annotations=on_b)
    await lab.create("huge", mem=17000)
    await lab.waits("huge", "CardTooSmall")


async def test_every_query_returns_data(prometheus):
    for name, board in DASHBOARDS.items():
        for variable in board["templating"]["list"][2:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert all(label in labels for labels, _ in await prometheus.query(series) or [({}, 0)])
        for panel in board["panels"]:
            label_sets = set()
            for target in panel["targets"]:
                found = await prometheus.query(target["expr"])
                assert found, (name, panel["title"], target["expr"])
                assert all(math.isfinite(value) for _, value in found), (name, panel["title"])
                label_sets |= {frozenset(labels) for labels, _ in found}
                legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
                assert all(labels.keys() >= set(legend) for labels, _ in found)
            if panel["type"] == "table":  # Grafana merges the queries' rows by their labels.
                columns = panel["transformations"][-1]["options"]["renameByName"]
                assert label_sets == {frozenset(c for c in columns if not c.startswith("Value"))}


async def test_headlines_equal_a_recount_from_the_api_server(lab, prometheus):
    cards = {
        card["id"]: card | {"memory": 0, "cores": 0}
        for node in await lab.api.items(path("nodes"))
        for card in yaml.safe_load(node["metadata"]["annotations"][NVIDIA.register])
    }
    pods = await lab.pods()
    bound = [pod for pod in pods if pod["spec"].get("nodeName")]
    for pod in bound:
        uuid, _, memory, cores = pod["metadata"]["annotations"][NVIDIA.allocated][:-2].split(",")
        cards[uuid]["memory"] += int(memory)
        cards[uuid]["cores"] += int(cores)
    capacity, held = (sum(card[key] for card in cards.values()) for key in ("devmem", "memory"))
    closed = [card for card in cards.values() if card["cores"] == 100 or not card["health"]]
    expected = {
        ("hami-cluster", "Cards"): len(cards),
        ("hami-cluster", "Whole cards free"): sum(
            c["health"] and not c["memory"] for c in cards.values()
        ),
        ("hami-cluster", "Memory allocated"): held / capacity,
        ("hami-cluster", "Memory really used"): sum(c["used"] for c in CARDS) / MIB / capacity,
        ("hami-cluster", "Memory stranded"): sum(c["devmem"] - c["memory"] for c in closed) * MIB,
        ("hami-cluster", "Waiting pods"): len(pods) - len(bound),
        ("hami-node", "Memory allocated"): held / (cards[A]["devmem"] + cards[B]["devmem"]),
        ("hami-node", "Containers"): len(bound),
        ("hami-node", "Utilisation"): 20,
        ("hami-namespace", "Pods"): len(bound),
        ("hami-namespace", "Memory allocated"): held * MIB,
        ("hami-namespace", "Memory really used"): REGION_USE,
        ("hami-namespace", "Compute allocated, in cards"): sum(c["cores"] for c in cards.values())
        / 100,
        ("hami-scheduler", "Agents"): 1,
    }
    assert all(expected.values())
    assert {key: await prometheus.figure(*key) for key in expected} == pytest.approx(expected)

    unused, *_ = await prometheus.panel(
        "hami-namespace", "Pods that hold much and use little", "table"
    )
    assert {labels["pod"]: value for labels, value in unused} == {
        "idle": 9000 * MIB,
        "greedy": 4000 * MIB,
        "busy": 3000 * MIB - REGION_USE,
    }


async def test_each_vendor_can_be_chosen_and_has_its_own_figures(prometheus):
    variable, *rest = (board["templating"]["list"][1] for board in DASHBOARDS.values())
    assert rest == [variable] * 3
    found = await prometheus.query(variable["query"].removeprefix("query_result"))
    pattern = variable["regex"].strip("/").replace("(?<", "(?P<")
    offered = (re.search(pattern, f'{{vendor="{labels["vendor"]}"}}') for labels, _ in found)
    assert {each["text"]: each["value"] for each in offered} == {
        "NVIDIA": variable["current"]["value"],
        "Mthreads": "Mthreads",
        "Vastai": "Vastai",
    }
    expected = {
        ("Mthreads", "hami-cluster", "Cards"): 1,
        ("Mthreads", "hami-cluster", "Memory allocated"): 1 / 3,
        ("Mthreads", "hami-cluster", "Waiting pods"): 0,
        ("Mthreads", "hami-namespace", "Memory allocated"): 16384 * MIB,
        ("Mthreads", "hami-namespace", "Compute allocated, in cards"): 0.5,
        ("Vastai", "hami-cluster", "Cards"): 1,
        ("Vastai", "hami-cluster", "Whole cards free"): 0,
        ("Vastai", "hami-namespace", "Pods"): 1,
        ("Vastai", "hami-namespace", "Compute allocated, in cards"): 1,
    }
    figures = {key: await prometheus.figure(*key[1:], vendor=key[0]) for key in expected}
    assert figures == pytest.approx(expected)
    compute = await prometheus.panel(
        "hami-cluster", "Compute, in cards", "timeseries", vendor="Mthreads"
    )
    assert [[value for _, value in each] for each in compute] == [[1], [0.5], [], [0]]
    assert await prometheus.panel("hami-namespace", "Memory allocated", vendor="Vastai") == [[]]


async def test_the_node_dashboard_shows_an_instance_that_is_only_reserved(prometheus):
    [(row, memory)], [(_, created)] = await prometheus.panel("hami-node", "MIG instances", "table")
    assert (row["pod"], row["profile"], memory, created) == ("p0", "1g.5gb", 4864 * MIB, 0)


async def test_old_names_have_their_labels_and_values(lab, prometheus):
    for rule in rules(LEGACY):
        wanted = set(re.match(r"max by \((.*?)\)", rule["expr"])[1].split(", "))
        found = await prometheus.query(rule["record"])
        assert found or rule["record"] == "nodeGPUMigInstance"
        assert all(labels.keys() == wanted | {"__name__"} for labels, _ in found), rule["record"]
    card = f'deviceuuid="{A}",nodeid="{lab.node_name()}",deviceidx="0"'
    assert [v for _, v in await prometheus.query(f"GPUDeviceMemoryAllocated{{{card}}}")] == [
        12000 * MIB
    ]
    tenant = f'podnamespace="{lab.namespace}",podname="busy",ctrname="main",vdeviceid="0"'
    assert await prometheus.query(f"vGPU_device_memory_usage_in_bytes{{{tenant}}} == {REGION_USE}")


async def test_alerts_and_the_manual_name_the_real_series(lab, prometheus):
    await prometheus.until('ALERTS{alertname="HamiPodsWaiting"} and on () count(ALERTS) == 1')
    url = lab.sandbox.state.replicas[0].url("metrics")
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        exported = set(re.findall(r"# TYPE (hami_\w+)", await response.text()))
    manual = (MANIFESTS.parent / "docs" / "monitoring.md").read_text()
    assert exported - set(re.findall(r"`(hami_\w+)`", manual)) == set()
    known = exported | {labels["__name__"] for labels, _ in await prometheus.query('{job!=""}')}
    for rule in rules(ALERTS):
        assert set(re.findall(r"hami_\w+", rule["expr"])) <= known


async def test_the_manuals_bill_runs(lab, prometheus):
    manual = (MANIFESTS.parent / "docs" / "monitoring.md").read_text()
    bill = re.search(r"```promql\n(.*card_seconds.*)\n```", manual)[1]
    queued = f'hami_operator_card_seconds_total{{queue="{lab.namespace}"}}'
    own = f"({bill}) > 0 and on (queue) {queued}"
    await prometheus.until(own)
    payer = {"namespace": lab.namespace, "queue": lab.namespace, "model": "NVIDIA A10"}
    assert [labels for labels, _ in await prometheus.query(own)] == [payer]
