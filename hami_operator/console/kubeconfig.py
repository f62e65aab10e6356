"""Where the cluster is and who the user is, by kubectl's rules."""

import base64
import os
import re
import ssl
import subprocess
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from hami_operator.console import AccessError
from hami_operator.documents import read_documents
from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.choices import suggestion

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_TOLD = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
)
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_ISSUED = ("token", "clientCertificateData", "clientKeyData")


class Target(NamedTuple):
    """The `cluster` and `user` sections that one context names."""

    cluster: Json
    user: Json
    namespace: str


def merged(file: Path | None) -> Json:
    """Each section's entries by name. Of several files, the first to set something wins."""
    listed = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    files = [file] if file else filter(Path.is_file, map(Path, listed.split(os.pathsep)))
    config: Json = {"cluster": {}, "user": {}, "context": {}, "current": ""}
    for each in files:
        try:
            content = (read_documents(each.read_bytes(), str(each), secret=True) or [{}])[0]
            config["current"] = config["current"] or content.get("current-context")
            for section in ("cluster", "user", "context"):
                for entry in content.get(f"{section}s") or ():
                    body = _anchored(entry.get(section) or {}, each.absolute().parent)
                    config[section].setdefault(str(entry["name"]), body)
        except OSError as error:
            raise AccessError(f"cannot read {each}: {error.strerror}") from None
        except FormatError as error:
            raise AccessError(f"cannot read {error}") from None
        except (AttributeError, KeyError, TypeError):
            raise AccessError(f"{each} is not a kubeconfig") from None
    return config


def _anchored(body: Json, folder: Path) -> Json:
    """Relative paths start from the file that gives them."""
    body = body | {key: folder / body[key] for key in _FILES if body.get(key)}
    if os.sep in (command := (body.get("exec") or {}).get("command", "")):
        body["exec"] = body["exec"] | {"command": str(folder / command)}
    return body


def target(file: Path | None, context: str | None) -> Target:
    config = merged(file)

    def entry(section: str, name: object) -> Json:
        known: dict[str, Json] = config[section]
        if str(name) not in known:
            advice = suggestion(str(name), known) if known else "set --kubeconfig"
            raise AccessError(f"the kubeconfig has no {section} {shown(name)}; {advice}")
        return known[str(name)]

    if not (name := context or config["current"]):
        if not file and "KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_ACCOUNT.exists():
            return _in_cluster()
        raise AccessError("no cluster is chosen; set KUBECONFIG, --kubeconfig or --context")
    chosen = entry("context", name)
    user = entry("user", chosen["user"]) if chosen.get("user") else {}
    namespace = str(chosen.get("namespace") or "default")
    return Target(entry("cluster", chosen.get("cluster")), user, namespace)


def _in_cluster() -> Target:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": _SERVICE_ACCOUNT / "ca.crt",
    }
    namespace = (_SERVICE_ACCOUNT / "namespace").read_text()
    return Target(cluster, {"tokenFile": _SERVICE_ACCOUNT / "token"}, namespace)


def credentials(cluster: Json, user: Json) -> tuple[ssl.SSLContext, list[tuple[str, str]]]:
    """The TLS settings and the headers of every request. It may run the credential plugin."""
    try:
        token, pair = _token(user), [_pem(user, "client-certificate"), _pem(user, "client-key")]
        if user.get("exec") and not (token or all(pair)):
            token, *issued = _run_plugin(user["exec"], cluster)
            pair = [each.encode() for each in issued]
        tls = _trusting(cluster)
        if any(pair):
            with tempfile.TemporaryDirectory() as folder:  # OpenSSL takes keys only from files.
                (file := Path(folder, "client.pem")).write_bytes(b"\n".join(pair))
                tls.load_cert_chain(file)
    except (OSError, TypeError, ValueError) as error:
        raise AccessError(f"cannot use the kubeconfig's credentials: {error}") from None
    headers = [
        ("Authorization", token and f"Bearer {token.strip()}"),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups") or ()),
    ]
    return tls, [(name, value) for name, value in headers if value]


def _token(user: Json) -> str:
    """The file wins, unless it is empty or cannot be read."""
    token = str(user.get("token") or "")
    if user.get("tokenFile"):
        with suppress(OSError) if token else nullcontext():
            token = user["tokenFile"].read_text().strip() or token
    provided = (user.get("auth-provider") or {}).get("config") or {}
    return token or str(provided.get("id-token") or "")


def _trusting(cluster: Json) -> ssl.SSLContext:
    # Python takes only ASCII here, and the comments in a bundle name authorities in any script.
    authority = re.sub(rb"[\x80-\xff]", b"?", _pem(cluster, "certificate-authority"))
    tls = ssl.create_default_context(cadata=authority.decode() or None)
    # Many clusters' authorities lack extensions that Python 3.13 insists on and Go does not.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # The HTTP client sets this for each connection, which garbles another thread's handshake.
    tls.set_alpn_protocols = lambda alpn_protocols: None  # type: ignore[method-assign]
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _pem(section: Json, key: str) -> bytes:
    if data := section.get(f"{key}-data"):
        return base64.b64decode(data)
    return bytes(section[key].read_bytes()) if section.get(key) else b""


def _cluster_info(cluster: Json) -> Json:
    info = {key: cluster.get(key) for key in _TOLD}
    authority = _pem(cluster, "certificate-authority")
    info["certificate-authority-data"] = base64.b64encode(authority).decode()
    info = {key: value for key, value in info.items() if value}
    for each in cluster.get("extensions") or ():
        if each.get("name") == _EXEC_EXTENSION:
            info["config"] = each.get("extension")
    return info


def _run_plugin(plugin: Json, cluster: Json) -> list[str]:
    """The token, the certificate and the key, of which some are empty."""
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin.isatty()
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    extra = {each["name"]: each.get("value") for each in plugin.get("env") or ()}
    extra = {name: "" if value is None else str(value) for name, value in extra.items()}
    try:
        answer = subprocess.check_output(
            [plugin["command"], *map(str, plugin.get("args") or ())],
            env=os.environ | extra | {"KUBERNETES_EXEC_INFO": orjson.dumps(info).decode()},
            stdin=None if interactive else subprocess.DEVNULL,
        )
        status = dict(read_documents(answer, "its output", secret=True)[0]["status"])
        issued = [status.get(key) or "" for key in _ISSUED]
        if any(issued) and all(isinstance(each, str) for each in issued):
            return issued
        fault = "printed no ExecCredential with a token or a certificate"
    except FileNotFoundError:
        fault = f"is not installed. {plugin.get('installHint') or ''}".strip()
    except subprocess.CalledProcessError as error:
        fault = f"failed with exit status {error.returncode}"
    except (ValueError, LookupError, TypeError):
        fault = "printed no ExecCredential"
    raise AccessError(f"the credential plugin {plugin.get('command')} {fault}")
