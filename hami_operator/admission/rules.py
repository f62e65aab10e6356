"""The admission rules that follow from the table of vendors, and the loop that keeps them.

The manifests hold what is the same under any settings. The leader adds the rest, in list entries
and a field that the manifests leave out, so that applying those again does not undo it.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress

import orjson

from hami_operator.admission.certificate import CONFIGURATIONS, GROUP
from hami_operator.cluster.api import Api, ClusterError, Conflict, path
from hami_operator.formats import Json, names
from hami_operator.formats.limits import Defaults
from hami_operator.vendors import DEFAULT, Vendor
from hami_operator.vendors.seam import MUTEX

log = logging.getLogger(__name__)

POLICY = path("validatingadmissionpolicies", name="hami-operator-vendors", group=GROUP)
SHARES, WHOLE_CARDS = "shares.hami.io", "whole-cards.hami.io"
"""The names of the webhooks that are added."""
_USUAL, _STARTING = "pods.hami.io", "starting.hami.io"
"""The names of those in the manifests."""
_NARROWING = "by-the-settings"
"""The name of the match condition that is added to those."""

_CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
_PLUGIN = " || ".join(
    f"authorizer.group('').resource('nodes'){part}.name(object.spec.nodeName)"
    ".check('patch').allowed()"
    for part in ("", ".subresource('status')")
)
"""A device plugin is known by its right to patch the pod's node. A third check would exceed the
API server's limit on an expression's cost."""
_SCHEDULER = (
    "authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace)"
    ".check('create').allowed()"
)


class RuleKeeper:
    def __init__(self, api: Api, defaults: Defaults) -> None:
        self._api, self._defaults = api, defaults

    async def run(self, leads: Callable[[], object]) -> None:
        """Only the leader writes, since replicas have different settings during a rollout."""
        while True:
            if not leads():
                await asyncio.sleep(0.1)
                continue
            pause = 0.5
            try:
                with suppress(Conflict):
                    for where, body in await self.outdated():
                        await self._api.put(where, body)
                    pause = 5
            except ClusterError as error:
                log.warning("Cannot keep the admission rules for the vendors: %s", error)
                pause = 2
            await asyncio.sleep(pause)

    async def outdated(self) -> list[tuple[str, Json]]:
        """The objects that need a write, each as it should be."""
        changes = []
        for where in (POLICY, *CONFIGURATIONS):
            if not (stored := await self._api.find(where)):
                continue
            if where == POLICY:
                wanted = {"spec": stored["spec"] | {"validations": validations(self._defaults)}}
            else:
                is_last = where == CONFIGURATIONS[-1]
                wanted = {"webhooks": webhooks(stored["webhooks"], self._defaults, is_last)}
            if stored | wanted != stored:
                changes.append((where, stored | wanted))
        return changes


def webhooks(stored: list[Json], defaults: Defaults, is_last: bool) -> list[Json]:
    """Only the last configuration gets more webhooks. That sees what all others have added."""
    renamed = defaults.vendor.count != DEFAULT.count
    narrowing = {_USUAL: _more_than_usual_count(defaults) if renamed else "", _STARTING: "false"}
    found = [
        _narrowed(each, narrowing.get(each["name"], ""))
        for each in stored
        if each["name"] not in (SHARES, WHOLE_CARDS)
    ]
    whole = {name for row in defaults.vendors if row.key for name in row.stock_resources}
    shares = defaults.vendors.resources - whole
    if defaults.vendor.resources == DEFAULT.resources:
        shares -= set(DEFAULT.resources)
    # The maker's own plugin may serve whole cards, and then such a pod must not depend on us.
    for name, asked, policy in ((SHARES, shares, "Fail"), (WHOLE_CARDS, whole, "Ignore")):
        if is_last and asked and found:
            matching = [{"name": "concerns-cards", "expression": _asks_for(asked)}]
            own = {"name": name, "failurePolicy": policy, "matchConditions": matching}
            found.append(found[0] | own)
    return found


def validations(defaults: Defaults) -> list[Json]:
    """The policy in the manifests has the variables."""
    rows = list(defaults.vendors)
    others = [row for row in rows if not row.is_default]
    strings = {key for row in others for key in (row.allocated, row.to_allocate) if key}
    extras = {key for row in others for key in row.written_keys} - strings
    plugins = {key for row in others for key in _plugins_keys(row)}
    choices = {key for row in others for key in row.choice_keys}
    ours = f"request.kind.kind == 'Pod' && object.spec.schedulerName in {_list(defaults.profiles)}"
    # Other schedulers write some of the extras, such as predicate-time, on pods of their own.
    changed = f"({_changed(strings)} + ({ours} ? {_changed(extras)} : []))"
    by_plugin = (
        "request.operation == 'UPDATE' && has(object.spec.nodeName)"
        f" && {changed}.all(key, key in {_list(plugins)}) && ({_PLUGIN})"
    )
    by_maker = (
        f"request.kind.kind == 'Binding' || {ours} || request.operation == 'UPDATE'"
        f" && (has(object.spec.nodeName) ? {_PLUGIN} : {_SCHEDULER})"
    )
    return [
        _guard(changed, by_plugin),
        _guard(_changed(key for row in others for key in _obeyed_keys(row)), by_maker),
        {
            "expression": f"!('{names.ASSIGNED_NODE}' in variables.before)"
            f" || !({ours}) || {_changed(choices)}.size() == 0",
            "messageExpression": f"'changing ' + {_changed(choices)}.join(', ')"
            " + ' cannot change the cards of this pod any more; change it in the pod template"
            " of its workload, or delete the pod and create it again'",
        },
    ]


def _guard(changed: str, allowed: str) -> Json:
    return {
        "expression": f"{changed}.size() == 0 || {allowed}",
        "reason": "Forbidden",
        "messageExpression": f"'only hami-operator may write ' + {changed}.join(', ')"
        " + '; leave these annotations out of a new pod, and as they are on an existing one'",
    }


def _narrowed(webhook: Json, expression: str) -> Json:
    kept = [each for each in webhook.get("matchConditions", ()) if each["name"] != _NARROWING]
    added = [{"name": _NARROWING, "expression": expression}] if expression else []
    return webhook | {"matchConditions": kept + added} if kept or added else webhook


def _plugins_keys(row: Vendor) -> Iterable[str]:
    emptied = row.allocated if row.empties_allocated else ""
    return filter(None, (row.to_allocate, emptied, *row.flags, *row.rewritten, *row.records))


def _obeyed_keys(row: Vendor) -> tuple[str, ...]:
    """Its plugin acts on these without an allocation string, so on any scheduler's pod."""
    searches = row.lock != MUTEX and not row.has_stock_plugin
    return *row.records, *((*row.patterns, *row.flags) if searches else ())


def _asks_for(resources: Iterable[str]) -> str:
    """A pod that names our scheduler comes through the shipped webhook."""
    return (
        f"object.spec.schedulerName == 'default-scheduler' && {_CONTAINERS}.exists(each,"
        f" each.?resources.?requests.orValue({{}}).exists(name, name in {_set(resources)}"
        " && each.resources.requests[name] != '0'))"
    )


def _more_than_usual_count(defaults: Defaults) -> str:
    """Once our count has another name, the usual one is for NVIDIA's own plugin alone."""
    is_ours = "key.matches('(?i)^(hami[.]io|nvidia[.]com)/')"
    return (
        f"object.spec.schedulerName in {_list(defaults.profiles)}"
        f" || object.metadata.?annotations.orValue({{}}).exists(key, {is_ours})"
        f" || object.metadata.?labels.orValue({{}}).exists(key, {is_ours})"
        f" || {_CONTAINERS}.exists(each, each.?resources.?requests.orValue({{}}).exists(key,"
        f" key != '{DEFAULT.count}' && {is_ours}))"
    )


def _changed(keys: Iterable[str]) -> str:
    return f"variables.edited.filter(key, key in {_set(keys)})"


def _set(texts: Iterable[str]) -> str:
    """The API server charges for each entry of a list that is searched, and once for a map."""
    return orjson.dumps(dict.fromkeys(sorted(texts), True)).decode()


def _list(texts: Iterable[str]) -> str:
    """A JSON string is a CEL string too, so a name stays text."""
    return orjson.dumps(sorted(texts)).decode()
