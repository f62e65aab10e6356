import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from hami_operator.console import AccessError
from hami_operator.console.client import NAMESPACES, Client, Resource
from hami_operator.console.kubeconfig import target
from hami_operator.sandbox.processes import free_port

PLUGIN = f"""#!{sys.executable}
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print(json.dumps(info | {{"status": {{"token": sys.argv[1] + os.environ["REST"]}}}}))
"""


def write(file, **sections):
    file.parent.mkdir(exist_ok=True)
    content = {
        f"{section}s": [{"name": name, section: body} for name, body in entries.items()]
        for section, entries in sections.items()
        if section != "current"
    }
    file.write_text(yaml.safe_dump(content | {"current-context": sections.get("current", "")}))
    return file


def who(chosen):
    client = Client(chosen)
    try:
        review = Resource("selfsubjectreviews", "authentication.k8s.io")
        return client.create(review, "", {"metadata": {}})["status"]["userInfo"]["username"]
    finally:
        client.close()


@pytest.fixture
def admin(sandbox):
    return target(sandbox.kubeconfig, None)


def test_a_list_of_files_merges_as_in_kubectl(sandbox, admin, tmp_path, monkeypatch):
    first = write(
        tmp_path / "a" / "config",
        context={"work": {"cluster": "c", "user": "u", "namespace": "team"}},
        user={"u": {"tokenFile": "token"}},
    )
    second = write(
        tmp_path / "b" / "config",
        current="work",
        context={"work": {"namespace": "loses"}, "other": {"cluster": "c", "user": "bob"}},
        cluster={"c": {"server": admin.cluster["server"], "certificate-authority": "ca.crt"}},
        user={"u": {"token": "loses"}, "bob": admin.user | {"as": "bob"}},
    )
    (first.parent / "token").write_text(admin.user["token"] + "\n")
    authority = base64.b64decode(admin.cluster["certificate-authority-data"])
    (second.parent / "ca.crt").write_bytes(authority)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, (first, "", tmp_path / "x", second))))
    assert (who(target(None, None)), target(None, None).namespace) == ("admin", "team")
    assert (who(target(None, "other")), target(None, "other").namespace) == ("bob", "default")
    with pytest.raises(AccessError, match="no context 'wrok'; did you mean work"):
        target(None, "wrok")


def test_a_credential_plugin_is_run(admin, tmp_path):
    token = admin.user["token"]
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "./login",
        "args": [token[:4]],
        "env": [{"name": "REST", "value": token[4:]}],
        "installHint": "Ask your administrator.",
    }
    file = write(
        tmp_path / "config",
        current="c",
        context={"c": {"cluster": "c", "user": "u"}},
        cluster={"c": admin.cluster},
        user={"u": {"exec": plugin}},
    )
    with pytest.raises(AccessError, match=r"login is not installed\. Ask your administrator"):
        who(target(file, None))
    (tmp_path / "login").write_text(PLUGIN)
    (tmp_path / "login").chmod(0o700)
    assert who(target(file, None)) == "admin"


@pytest.mark.parametrize(
    ("cluster", "user", "words"),
    [
        ({}, {"token": "wrong"}, "does not accept your credentials"),
        ({"certificate-authority-data": ""}, {}, "certificate verify failed"),
        ({"tls-server-name": "another.invalid"}, {}, "certificate verify failed"),
        ({"server": f"https://127.0.0.1:{free_port()}"}, {}, "no answer from the API server"),
    ],
)
def test_failures_name_their_cause(admin, cluster, user, words):
    with pytest.raises(AccessError, match=words):
        who(admin._replace(cluster=admin.cluster | cluster, user=admin.user | user))


def test_lists_are_read_to_their_last_page(admin, monkeypatch):
    client = Client(admin)
    whole = [each["metadata"]["name"] for each in client.items(NAMESPACES)]
    monkeypatch.setattr("hami_operator.console.client.PAGE", 2)
    assert [each["metadata"]["name"] for each in client.items(NAMESPACES)] == whole
    assert len(whole) > 2
    client.close()


def test_kubectl_runs_and_completes_the_plugin(sandbox):
    folder = Path(sys.executable).parent
    environment = {"PATH": str(folder), "KUBECONFIG": str(sandbox.kubeconfig), "KUBERC": "off"}

    def kubectl(*words, **extra):
        command = [sandbox.state.binaries / "kubectl", *words]
        done = subprocess.run(command, env=environment | extra, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    assert kubectl("__complete", "hami", "wh").stdout.startswith("why\t")
    assert "hami-system" in kubectl("__complete", "hami", "why", "-n", "hami").stdout.split()
    done = kubectl("hami", "-n", "why", "status", "-o", "json", PYTHONPROFILEIMPORTTIME="1")
    assert json.loads(done.stdout)["queue"] == []
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "orjson" in imported
    assert imported.isdisjoint({"kubernetes_asyncio", "kopf", "aiohttp", "numpy", "pydantic"})
    imports = kubectl("hami", "why", "-n", "why", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "hami_operator.console.why.inquiry" in imports
    assert "pydantic" not in imports
