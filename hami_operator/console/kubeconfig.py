"""Where the cluster is and who the user is, by kubectl's rules."""

import base64
import os
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import orjson

from hami_operator.console import AccessError
from hami_operator.documents import read_documents
from hami_operator.formats import FormatError, Json, shown
from hami_operator.formats.choices import suggestion

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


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
    """The TLS settings and the headers of every request. Runs the user's credential plugin."""
    try:
        issued = _run_plugin(user["exec"], cluster) if user.get("exec") else {}
        tls = _trusting(cluster)
        pair = issued.get("clientCertificateData", "") + "\n" + issued.get("clientKeyData", "")
        pair = pair.strip() or _pem(user, "client-certificate") + "\n" + _pem(user, "client-key")
        if pair.strip():
            with tempfile.TemporaryDirectory() as folder:  # OpenSSL takes keys only from files.
                (file := Path(folder, "client.pem")).write_text(pair)
                tls.load_cert_chain(file)
        token = (
            (user["tokenFile"].read_text() if user.get("tokenFile") else user.get("token"))
            or issued.get("token")
            or (user.get("auth-provider") or {}).get("config", {}).get("id-token")
        )
    except (OSError, ValueError) as error:
        raise AccessError(f"cannot use the kubeconfig's credentials: {error}") from None
    headers = [
        ("Authorization", token and f"Bearer {str(token).strip()}"),
        ("Impersonate-User", user.get("as")),
        ("Impersonate-Uid", user.get("as-uid")),
        *(("Impersonate-Group", group) for group in user.get("as-groups") or ()),
    ]
    return tls, [(name, value) for name, value in headers if value]


def _trusting(cluster: Json) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=_pem(cluster, "certificate-authority") or None)
    # Many clusters' authorities lack extensions that Python 3.13 insists on and Go does not.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # The HTTP client sets this for each connection, which garbles another thread's handshake.
    tls.set_alpn_protocols = lambda alpn_protocols: None  # type: ignore[method-assign]
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _pem(section: Json, key: str) -> str:
    if data := section.get(f"{key}-data"):
        return base64.b64decode(data).decode()
    return str(section[key].read_text()) if section.get(key) else ""


def _run_plugin(plugin: Json, cluster: Json) -> Json:
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin.isatty()
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        authority = base64.b64encode(_pem(cluster, "certificate-authority").encode()).decode()
        spec["cluster"] = {"server": cluster.get("server"), "certificate-authority-data": authority}
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    extra = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    try:
        answer = subprocess.check_output(
            [plugin["command"], *map(str, plugin.get("args") or ())],
            env=os.environ | extra | {"KUBERNETES_EXEC_INFO": orjson.dumps(info).decode()},
            stdin=None if interactive else subprocess.DEVNULL,
        )
        return dict(orjson.loads(answer)["status"])
    except FileNotFoundError:
        fault = f"is not installed. {plugin.get('installHint') or ''}".strip()
    except subprocess.CalledProcessError as error:
        fault = f"failed with exit status {error.returncode}"
    except (ValueError, KeyError, TypeError):
        fault = "printed no ExecCredential"
    raise AccessError(f"the credential plugin {plugin.get('command')} {fault}")
