"""Where hami-operator is installed, and how."""

from contextlib import suppress
from functools import cached_property

from hami_operator.console import client as api
from hami_operator.console import surveying
from hami_operator.console.client import Client, Forbidden
from hami_operator.formats import Json
from hami_operator.formats.nodes import read_node
from hami_operator.formats.publication import Publication
from hami_operator.model.nodes import Node
from hami_operator.vendors import Vendors

OPERATOR, AGENT = "hami-operator", "hami-agent"
USUAL_HOME = "hami-system"


def find_home(client: Client) -> str:
    """Everyone may read the webhook. The Deployment tells an administrator when that is gone."""
    with suppress(Forbidden):
        for webhook in (client.find(api.WEBHOOKS, OPERATOR) or {}).get("webhooks") or ():
            if service := webhook["clientConfig"].get("service"):
                return str(service["namespace"])
        for body in client.items(api.DEPLOYMENTS, fieldSelector=f"metadata.name={OPERATOR}"):
            return str(body["metadata"]["namespace"])
    return USUAL_HOME


class Installation:
    """Each object is read when it is first needed, so a missing right costs only its own checks."""

    def __init__(self, client: Client, home: str) -> None:
        self.client, self.home = client, home
        self.logs = f"kubectl -n {home} logs deploy/{OPERATOR}"

    @cached_property
    def published(self) -> Publication:
        return surveying.published(self.client, self.home)

    @cached_property
    def operator(self) -> Json | None:
        return self.client.find(api.DEPLOYMENTS, OPERATOR, self.home)

    @cached_property
    def agent(self) -> Json | None:
        return self.client.find(api.DAEMON_SETS, AGENT, self.home)

    @cached_property
    def agents(self) -> list[Json]:
        """A second DaemonSet, which differs only in its rights, has the nodes labelled for MIG."""
        mig = self.agent and self.client.find(api.DAEMON_SETS, f"{AGENT}-mig", self.home)
        return list(filter(None, (self.agent, mig)))

    @cached_property
    def nodes(self) -> list[Json]:
        return list(self.client.items(api.NODES))

    @cached_property
    def vendors(self) -> Vendors:
        return self.published.defaults.vendors

    @cached_property
    def _default_alone(self) -> Vendors:
        return Vendors([self.vendors.default])

    def default_part(self, body: Json) -> Node:
        """The node with only the default vendor's cards, which are all that our agent serves."""
        return read_node(body, self._default_alone)

    @property
    def release(self) -> str:
        """The Helm release's name. Empty under kustomize."""
        annotations = (self.operator or {}).get("metadata", {}).get("annotations") or {}
        return str(annotations.get("meta.helm.sh/release-name", ""))

    def reapply(self, *values: str) -> str:
        """The command that brings back what is missing. Only Helm takes `name=value` words."""
        if not self.release:
            return "kubectl apply -k manifests"
        command = f"helm -n {self.home} upgrade {self.release} ./manifests"
        return " --set ".join((f"{command} --reset-then-reuse-values", *values))


def pod_spec(workload: Json | None) -> Json:
    return dict(workload["spec"]["template"]["spec"]) if workload else {}
