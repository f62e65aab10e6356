import base64
import json
import os
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from hami_operator.console import AccessError
from hami_operator.console.client import NAMESPACES, PODS, Client, Resource
from hami_operator.console.kubeconfig import credentials, target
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


def printing(text):
    return {"exec": {"command": "printf", "args": ["%s", text]}}


def token_of(user, cluster=None):
    return (
        dict(credentials(cluster or {}, user)[1]).get("Authorization", "").removeprefix("Bearer ")
    )


@pytest.fixture
def pair(tmp_path):
    """A client's certificate and key in one file, which is also its own authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=me"), datetime.now(UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    (file := tmp_path / "pair.pem").write_bytes(
        certificate.sign(key, SHA256()).public_bytes(Encoding.PEM)
        + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    return file


@pytest.mark.parametrize("comment", ["# Főtanúsítvány\n".encode(), b"# Z\xfcrich\n"])
def test_pem_files_may_have_comments_in_any_encoding(pair, comment):
    pair.write_bytes(comment + pair.read_bytes())
    user = {"client-certificate": pair, "client-key": pair}
    inline = {"certificate-authority-data": base64.b64encode(pair.read_bytes()).decode()}
    for cluster in ({"certificate-authority": pair}, inline):
        assert credentials(cluster, user)[0].cert_store_stats()["x509"] == 1


def test_an_authority_of_nothing_but_a_comment_does_not_mean_the_systems(pair):
    pair.write_bytes("李".encode())
    with pytest.raises(AccessError, match="cannot use the kubeconfig's credentials"):
        credentials({"certificate-authority": pair}, {})


@pytest.mark.parametrize(
    "answer",
    [
        '{"status": {"token": "t", "clientCertificateData": null, "clientKeyData": null}}',
        "kind: ExecCredential\nstatus:\n  token: t\n",
    ],
)
def test_a_plugin_may_answer_with_nulls_or_in_yaml(answer):
    assert token_of(printing(answer)) == "t"


@pytest.mark.parametrize(
    "answer", ["", "[]", "a: b: c", "status:", "status: {}", "status: {clientKeyData: [1]}"]
)
def test_a_plugin_that_issues_nothing_is_named(answer):
    with pytest.raises(AccessError, match="plugin printf printed no ExecCredential"):
        token_of(printing(answer))


def test_a_plugin_is_told_all_that_kubectl_tells_of_the_cluster():
    told = {
        "server": "https://api.corp.example",
        "tls-server-name": "api",
        "insecure-skip-tls-verify": True,
        "proxy-url": "http://proxy.example",
        "disable-compression": True,
    }
    extensions = [
        {"name": "another", "extension": {"audience": "no"}},
        {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "mine"}},
    ]
    script = 'printf "status:\\n  token: |\\n    %s" "$KUBERNETES_EXEC_INFO$EMPTY"'
    plugin = {"command": "sh", "args": ["-c", script], "provideClusterInfo": True}
    plugin["env"] = [{"name": "EMPTY", "value": None}]
    info = json.loads(token_of({"exec": plugin}, told | {"extensions": extensions}))
    assert info["spec"]["cluster"] == told | {"config": {"audience": "mine"}}


def test_a_plugin_is_not_run_for_a_user_who_has_other_credentials(tmp_path, pair):
    (file := tmp_path / "token").write_text("filed\n")
    failing = {"exec": {"command": "false"}}
    assert token_of(failing | {"token": "t"}) == "t"
    assert token_of(failing | {"tokenFile": file}) == "filed"
    assert token_of(failing | {"client-certificate": pair, "client-key": pair}) == ""


def test_a_token_stands_in_for_a_token_file_that_is_missing_or_empty(tmp_path):
    user = {"token": "t", "tokenFile": (file := tmp_path / "token")}
    assert token_of(user) == "t"
    with pytest.raises(AccessError, match="No such file"):
        token_of({"tokenFile": file})
    file.write_text("\n")
    assert token_of(user) == "t"
    file.write_text("filed")
    assert token_of(user) == "filed"


@pytest.mark.parametrize("name", ["a%b/c", "a/log", "..", "."])
def test_a_name_that_would_change_the_path_finds_nothing(admin, name):
    with closing(Client(admin._replace(user=admin.user | {"as": "nobody"}))) as client:
        assert client.find(PODS, name, "default") is None
        assert client.find(PODS, "a", name) is None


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
