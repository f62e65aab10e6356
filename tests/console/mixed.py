"""A cluster of several vendors, made of objects as the API server has them."""

import copy
import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import click

from hami_operator.admission.mutation import admit
from hami_operator.console import status_text, surveying
from hami_operator.console.forms import Form
from hami_operator.console.holdings import Scope
from hami_operator.console.status import member_status, status
from hami_operator.console.why import pods
from hami_operator.console.why.rollouts import Kin
from hami_operator.console.why.text import render_why
from hami_operator.formats.allocations import binding_annotations
from hami_operator.formats.pods import read_pod
from hami_operator.formats.publication import PublicSettings
from hami_operator.formats.refusals import explain
from hami_operator.model.refusals import Refusal
from hami_operator.scheduling.foresight import foresee
from hami_operator.scheduling.planner import Planner
from tests.bodies import pod_body
from tests.console.cases import as_created
from tests.vendors import cases

_STORED = json.loads(Path(cases.__file__).with_name("cases.json").read_text())["cases"]
NODES = {f"{case['vendor']}: {case['name']}": case["node"] for case in _STORED}


def node_of(*titles, name="n1"):
    """With the cards of each of HAMi's cases whose title starts so."""
    found = [next(NODES[key] for key in NODES if key.startswith(title)) for title in titles]
    merged = {
        part: {key: value for each in found for key, value in each.get(part, {}).items()}
        for part in ("annotations", "labels", "capacity")
    }
    return cases.node_body({"node": merged}, name)


def asking(name, limits, annotations=None):
    main = {"name": "main", "image": "none", "resources": {"limits": dict(limits)}}
    return pod_body(name, main, annotations=dict(annotations or {}))


def flat(lines):
    return " ".join(click.unstyle(" ".join(lines)).split())


class Mixed:
    def __init__(self, *nodes, settings=PublicSettings()):  # noqa: B008
        self.nodes, self.pods, self.quotas, self.manifests = list(nodes), {}, [], {}
        self.settings, self.defaults = settings, settings.defaults

    def survey(self, namespace=""):
        """With a namespace, as its member sees it."""
        sources = surveying.nodes(self.defaults), *surveying.tenants(self.defaults, namespace)
        listings = [
            surveying.Listing(source, dict(enumerate(map(source.read, bodies))), "1")
            for source, bodies in zip(
                sources, (self.nodes, self.pods.values(), self.quotas), strict=True
            )
        ]
        now = datetime.now(UTC)
        return surveying.assemble(listings[bool(namespace) :], now, self.defaults.vendors)

    def quota(self, hard):
        metadata = {"namespace": "default", "name": "team"}
        self.quotas = [{"metadata": metadata, "spec": {"hard": hard}}]

    def create(self, manifest):
        """Whether it was placed. Raises `FormatError` if admission refuses it."""
        name = manifest["metadata"]["name"]
        self.pods.pop(name, None)
        books, body = self.survey().books, as_created(manifest, name)
        body["metadata"]["creationTimestamp"] = "2027-01-01T00:00:00Z"
        self.manifests[name], self.pods[name] = manifest, admit(body, self.settings, books).pod
        body = self.pods[name]
        pod = read_pod(body, self.defaults)
        if not pod.ours:
            return False
        vendor = self.defaults.vendors[pod.vendor]
        outcome = foresee(books.with_pod(pod), pod, Planner(), list(books.nodes))
        if isinstance(outcome, Refusal):
            said = {"type": "PodScheduled", "status": "False", "message": explain(outcome, vendor)}
            body["status"] = {"conditions": [said]}
            return False
        (seat,) = outcome.seats
        cards = books.book(seat.node).node.cards
        written = binding_annotations(seat, cards, time.time(), vendor)
        body["metadata"].setdefault("annotations", {}).update(written)
        self.bind(name, seat.node)
        return True

    def bind(self, name, node):
        self.pods[name]["spec"]["nodeName"] = node
        self.pods[name]["status"] = {"phase": "Running"}

    def run(self, name, limits, annotations=None):
        assert self.create(asking(name, limits, annotations))

    def explanation(self, name, namespace=""):
        survey, body = self.survey(namespace), self.pods[name]
        pod = read_pod(body, self.defaults)
        known = pods.from_record(pod, body, self.defaults, survey.books)
        if not pods.is_ours_to_place(pod):
            return known
        return pods.explain(known, pod, survey, Planner(), Form(body, self.settings), Kin())

    def why(self, name, namespace=""):
        return flat(render_why(self.explanation(name, namespace), wide=True))

    def status(self, namespace=""):
        survey = self.survey(namespace)
        return member_status(survey, Scope(namespace), ()) if namespace else status(survey, Scope())

    def screen(self, namespace=""):
        lines = status_text.render(self.status(namespace), self.defaults.vendors, False, False)
        return re.sub("[█░]+ ", "", click.unstyle("\n".join(lines)))

    def rewritten(self, name, rewrite):
        """The pod's manifest, as its author would change it."""
        manifest = copy.deepcopy(self.manifests[name])
        manifest["metadata"]["annotations"] |= rewrite.annotations
        for each in manifest["spec"]["containers"]:
            limits = each["resources"]["limits"] | rewrite.limits.get(each["name"], {})
            each["resources"]["limits"] = {k: v for k, v in limits.items() if v is not None}
        return manifest
