"""`status` for a namespace's members, and `status --watch`, against the real API server."""

import asyncio
import json
import os
import pty
import signal
import sys
import termios
from contextlib import asynccontextmanager, closing, suppress

import pytest
import yaml

from hami_operator.cluster.api import path
from hami_operator.console import client, following, surveying
from hami_operator.console.kubeconfig import Target, target
from hami_operator.formats.limits import Defaults
from hami_operator.vendors import SHIPPED
from tests.chaos.proxy import Proxy, lose_request, refuse
from tests.lab import eventually


async def enrol(lab, *role):
    """A ServiceAccount with one role in the lab's namespace: `view`, or one with these rules."""
    kubectl, user = lab.sandbox.plane.kubectl, f"system:serviceaccount:{lab.namespace}:member"
    here = f"--namespace={lab.namespace}"
    await lab.api.post(path("serviceaccounts", lab.namespace), {"metadata": {"name": "member"}})
    if role:
        await kubectl("create", "role", "own", *role, here)
    bound = "--role=own" if role else "--clusterrole=view"
    await kubectl("create", "rolebinding", "member", bound, f"--user={user}", here)
    return user


async def test_a_member_sees_the_namespace_s_use_as_the_operator_counts_it(lab, hami, tmp_path):
    node, user = await lab.node(cards=2), await enrol(lab)
    await lab.quota("team", 30000)
    await lab.run("half", pct=50, cores=30)
    await lab.run("whole", gpu=1)
    await lab.create("late", mem=7000)
    await lab.waits("late", "ResourceQuotaNotFit")

    report = await hami.json("status", f"--as={user}")
    assert set(report) == {"pods", "namespaces", "quotas", "queue", "drains", "missing_permissions"}
    assert [(p["name"], p["node"], p["shares"][0]["memory_mib"]) for p in report["pods"]] == [
        ("half", node, 8000),
        ("whole", node, 16000),
    ]
    assert report["quotas"][0]["memory_allocated_mib"] == 24000
    await lab.shows("hami_operator_quota_used", 24000 * 2**20, namespace=lab.namespace)
    assert [(pod["name"], pod["reason"]) for pod in report["queue"]] == [
        ("late", "ResourceQuotaNotFit")
    ]
    assert "list pods in all namespaces" in report["missing_permissions"]
    everything = await hami.json("status")
    assert all(report[part] == everything[part] for part in ("namespaces", "quotas"))

    for words, right in (
        (["-A"], "pods in all namespaces"),
        ([node], "nodes"),
        (["-la=b"], "nodes"),
    ):
        refused = await hami("status", *words, f"--as={user}", status=2)
        assert (f"list {right}" in refused.stderr, refused.stdout) == (True, "")

    config = yaml.safe_load(lab.sandbox.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = lab.namespace
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    hami.flags = (f"--kubeconfig={tmp_path / 'config'}", f"--as={user}")
    assert f"half {node} 1 8000Mi 30%" in await hami.text("status")
    assert "in namespace other" in await hami.text("status", "-n", "other", status=2)

    admin = target(lab.sandbox.kubeconfig, None)
    for identity, has_nodes in (({"as": user}, False), ({}, True)):
        with closing(client.Client(admin._replace(user=admin.user | identity))) as api:
            found = surveying.survey_namespace(api, Defaults(), lab.namespace)
        assert (found.namespace, found.has_nodes) == (lab.namespace, has_nodes)
        assert bool(found.books.book(node).node.cards) == has_nodes
        assert {pod.name for pod in found.books.pods.values()} == {"half", "whole", "late"}


class Watcher:
    """A running `status --watch`, and what it has written."""

    def __init__(self, process, output):
        self.process, self._output, self._written = process, output, b""

    async def until(self, condition):
        async def probe():
            with suppress(BlockingIOError):
                self._written += os.read(self._output.fileno(), 2**20)
            text = self._written.decode(errors="replace")
            return condition(text) and text

        try:
            return await eventually(probe, "the output")
        except AssertionError as error:
            raise AssertionError(
                f"{error}, after:\n{self._written[-3000:].decode(errors='replace')}"
            ) from None

    async def ends(self):
        _, errors = await asyncio.wait_for(self.process.communicate(), 20)
        return self.process.returncode, errors.decode()

    def hang_up(self):
        self._output.close()


@asynccontextmanager
async def watching(hami, *words, rows=0):
    """Into a pipe, or on a terminal with so many rows."""
    ours, theirs = pty.openpty() if rows else os.pipe()
    if rows:
        termios.tcsetwinsize(theirs, (rows, 80))
    os.set_blocking(ours, False)
    environment = {k: v for k, v in os.environ.items() if k not in ("LINES", "COLUMNS")}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "hami_operator", "status", "-w", *words, *hami.flags),
        stdout=theirs,
        stderr=asyncio.subprocess.PIPE,
        env=environment | {"TERM": "xterm"},
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", 0) as output:
        try:
            yield Watcher(process, output)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def documents(text):
    return [json.loads(each + "}") for each in text.split("\n}\n")[:-1]]


async def test_a_watch_prints_each_change_once_and_ends_cleanly(lab, hami):
    node, user = await lab.node(lock_free=True), await enrol(lab)
    viewer = f"{lab.namespace}-viewer"
    role = "--clusterrole=hami-viewer", f"--user={viewer}"
    await lab.sandbox.plane.kubectl("create", "clusterrolebinding", viewer, *role)
    await lab.create("huge", mem=17000)
    await lab.waits("huge", "CardTooSmall")
    async with (
        watching(hami, "-ojson", f"--as={user}") as as_json,
        watching(hami, "-oyaml", "-l", f"lab={lab.namespace}") as as_yaml,
        watching(hami, node, f"--as={viewer}") as as_text,
        watching(hami, node, rows=24) as screen,
    ):
        watchers = as_json, as_yaml, as_text, screen
        for each in watchers:
            await each.until(lambda text: "CardTooSmall" in text)
        # None of this shows, and the pod that waits grows older meanwhile.
        await lab.run("plain", annotations={"note": "a\x85b"})
        await lab.annotate_node(node, {"note": "nothing"})
        await screen.until(lambda text: text.count("\x1b[H") > 2)
        await lab.adopt("first", node, "n1-0,NVIDIA,6000,30:;", gpu=1, mem=6000)
        for each in watchers:
            await each.until(lambda text: "first" in text)
        await lab.set_phase("first", "Succeeded")

        text = await as_json.until(lambda text: len(documents(text)) > 2)
        used = [each["namespaces"][0]["memory_allocated_mib"] for each in documents(text)]
        assert used == [0, 6000, 0]
        text = await as_yaml.until(lambda text: text.count("\nqueue:") > 2)
        assert [each["totals"]["cores_allocated"] for each in yaml.safe_load_all(text)] == [
            0,
            30,
            0,
        ]
        text = await as_text.until(lambda text: text.count("Next:") > 2)
        assert ["first" in each for each in text.split("--- ")[1:]] == [False, True, False]
        assert "\x1b" not in text
        text = await screen.until(lambda text: "first" not in text.rpartition("\x1b[H")[2])
        assert max(frame.count("\n") for frame in text.split("\x1b[H")) < 24

        for each in as_json, screen:
            each.process.send_signal(signal.SIGINT)
        for each in as_yaml, as_text:
            each.hang_up()
        assert [await each.ends() for each in watchers] == [(0, "")] * 4


async def test_a_watch_names_the_right_that_it_lacks(lab, hami):
    user = await enrol(lab, "--verb=list", "--resource=pods,resourcequotas")
    async with watching(hami, f"--as={user}") as watcher:
        status, errors = await watcher.ends()
    assert status == 2
    assert "watch " in errors


@pytest.fixture
async def proxy(sandbox):
    proxy = Proxy()
    proxy.url = await proxy.start(sandbox.plane)
    yield proxy
    await proxy.close()


async def test_a_watch_outlives_faults_and_lists_again_only_when_it_must(
    lab, proxy, tmp_path, monkeypatch
):
    for module, name, seconds in (
        (following, "PAUSE_SECONDS", 0.05),
        (following, "TICK_SECONDS", 0.01),
        (following, "CALL_SECONDS", 1),
        (client, "RENEW_SECONDS", 0.5),
    ):
        monkeypatch.setattr(module, name, seconds)
    await enrol(lab)

    async def log_in():
        request = f"{path('serviceaccounts', lab.namespace, 'member')}/token"
        spec = {"expirationSeconds": 3600 + len(proxy.revoked)}
        token = (await lab.api.post(request, {"spec": spec}))["status"]["token"]
        (tmp_path / "token").write_text(token)
        return token

    async def moment(condition):
        async def probe():
            return condition(await asyncio.to_thread(next, moments))

        await eventually(probe, "the watch")

    async def shows(*names):
        await moment(
            lambda now: (
                not now.trouble and {p.name for p in now.survey.books.pods.values()} == {*names}
            )
        )

    token, lists = await log_in(), "GET .*/pods"
    api = client.Client(Target({"server": proxy.url}, {"tokenFile": tmp_path / "token"}, ""))
    sources = surveying.tenants(Defaults(), lab.namespace)
    listings = await asyncio.to_thread(surveying.list_all, api, sources)
    with (
        closing(api),
        closing(following.follow(api, listings, SHIPPED)) as moments,
        proxy.applying(lambda send: send(), lists),
    ):
        await lab.create("a")
        await shows("a")
        with proxy.events(held=True):
            await lab.create("b")
            proxy.cut_watches()
        await shows("a", "b")
        proxy.hang_watches()
        await lab.delete("a")
        await shows("b")
        assert not proxy.seen[lists]

        proxy.revoked.add(token)
        await log_in()
        proxy.cut_watches()
        await lab.create("c")
        await shows("b", "c")
        assert not proxy.seen[lists]

        with proxy.applying(refuse(410), "WATCH"):
            proxy.cut_watches()
            await lab.delete("b")
            await shows("c")
        await lab.create("d")
        await shows("c", "d")

        for name, fault in ("c", lose_request), ("d", refuse(503)):
            listed, watches = proxy.seen[lists], "WATCH .*/pods"
            with proxy.applying(fault, watches):
                proxy.cut_watches()
                enough = proxy.seen[watches] + 3
                await moment(lambda now: now.trouble and proxy.seen[watches] > enough)  # noqa: B023
                await lab.delete(name)
            await shows(*{"d"} - {name})
            assert proxy.seen[lists] == listed + 1
