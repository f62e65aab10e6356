"""Calling the API server as the user."""

from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

import httpx2
import orjson

from hami_operator import __version__
from hami_operator.console import AccessError
from hami_operator.console.kubeconfig import Target, credentials
from hami_operator.formats import Json

PAGE = 1000


class Resource(NamedTuple):
    plural: str
    group: str = ""
    version: str = "v1"

    def path(self, namespace: str, name: str = "") -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else "/api/v1"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")


NODES, PODS, QUOTAS = Resource("nodes"), Resource("pods"), Resource("resourcequotas")
CONFIG_MAPS, NAMESPACES = Resource("configmaps"), Resource("namespaces")
BUDGETS = Resource("poddisruptionbudgets", "policy")
PRIORITY_CLASSES = Resource("priorityclasses", "scheduling.k8s.io")
DEPLOYMENTS, DAEMON_SETS = Resource("deployments", "apps"), Resource("daemonsets", "apps")
WEBHOOKS = Resource("mutatingwebhookconfigurations", "admissionregistration.k8s.io")
RUNTIME_CLASSES = Resource("runtimeclasses", "node.k8s.io")


class Refused(AccessError):  # noqa: N818
    """The API server answered, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Forbidden(AccessError):  # noqa: N818
    def __init__(self, *permissions: str) -> None:
        super().__init__(f"you need permission to {', '.join(permissions)}")
        self.permissions = permissions


class Client:
    def __init__(self, target: Target, seconds: float | None = 60) -> None:
        cluster, self.namespace = target.cluster, target.namespace
        self.server = str(cluster.get("server", ""))
        self.now = datetime.now(UTC)
        """By the API server's clock, once it has answered."""
        tls, headers = credentials(cluster, target.user)
        name = cluster.get("tls-server-name")
        self._extensions = {"sni_hostname": name} if name else {}
        try:
            self._http = httpx2.Client(
                base_url=self.server,
                verify=tls,
                headers=[("User-Agent", f"kubectl-hami/{__version__}"), *headers],
                proxy=cluster.get("proxy-url") or None,
                timeout=httpx2.Timeout(seconds, connect=min(seconds or 10, 10)),
            )
        except (httpx2.InvalidURL, ValueError, ImportError) as error:
            raise AccessError(f"cannot use the kubeconfig's cluster: {error}") from None

    def close(self) -> None:
        self._http.close()

    def find(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        try:
            return self.call(resource.path(namespace, name), _right("get", resource, namespace))
        except Refused as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def items(self, resource: Resource, namespace: str = "", **params: str) -> Iterator[Json]:
        """One consistent list, a page at a time."""
        right, params["limit"] = _right("list", resource, namespace), str(PAGE)
        while True:
            page = self.call(resource.path(namespace), right, **params)
            yield from page["items"] or ()
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    def create(self, resource: Resource, namespace: str, body: Json, **params: str) -> Json:
        right = _right("create", resource, namespace)
        return self.call(resource.path(namespace), right, "POST", body, **params)

    def try_out(self, resource: Resource, namespace: str, body: Json) -> Json:
        """The object as admission would store it. Nothing is stored."""
        return self.create(resource, namespace, body, dryRun="All")

    def delete_all(self, resource: Resource, namespace: str, labels: str) -> None:
        right = _right("deletecollection", resource, namespace)
        options = {"labelSelector": labels, "propagationPolicy": "Background"}
        self.call(resource.path(namespace), right, "DELETE", **options)

    def call(
        self, path: str, right: str, method: str = "GET", body: Json | None = None, /, **params: str
    ) -> Json:
        try:
            response = self._http.request(
                method,
                path,
                params=params,
                json=body,
                extensions=self._extensions,
            )
        except httpx2.HTTPError as error:
            raise AccessError(f"no answer from the API server at {self.server}: {error}") from None
        status = response.status_code
        if status == HTTPStatus.UNAUTHORIZED:
            raise AccessError(f"{self.server} does not accept your credentials; log in again")
        try:
            answer = dict(orjson.loads(response.content))
        except (ValueError, TypeError):
            raise AccessError(f"{self.server} answered HTTP {status}, and not in JSON") from None
        if response.is_success:
            if date := response.headers.get("Date"):
                self.now = parsedate_to_datetime(date)
            return answer
        message = answer.get("message") or f"{self.server} answered HTTP {status}"
        # Admission plugins answer 403 too, and their words are worth passing on.
        if status == HTTPStatus.FORBIDDEN and f'cannot {right.split()[0]} resource "' in message:
            raise Forbidden(right)
        raise Refused(status, message)


def _right(verb: str, resource: Resource, namespace: str) -> str:
    namespaced = resource in (PODS, QUOTAS, BUDGETS, DEPLOYMENTS, DAEMON_SETS)
    everywhere = " in all namespaces" if namespaced else ""
    return f"{verb} {resource.plural}" + (f" in namespace {namespace}" if namespace else everywhere)
