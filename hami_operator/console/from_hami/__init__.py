"""A running HAMi, from 2.4 on, as our Helm values.

This file finds its objects. `programs` reads what its containers are told, `settings` and
`deployment` carry that over, and `values` puts the two together.
"""

from typing import NamedTuple

from hami_operator.console import AccessError
from hami_operator.console import client as api
from hami_operator.console.client import Client, Resource
from hami_operator.console.installation import pod_spec
from hami_operator.formats import Json

WEBHOOK = "vgpu.hami.io"
_SCHEDULER, _PLUGIN = "hami-scheduler", "hami-device-plugin"
_COMPONENT = "app.kubernetes.io/component"
_SERVICES, _MONITORS = Resource("services"), Resource("servicemonitors", "monitoring.coreos.com")
_DEFINITIONS = Resource("customresourcedefinitions", "apiextensions.k8s.io")


class Hami(NamedTuple):
    scheduler: Json
    plugins: list[Json]
    webhooks: list[Json]
    config_maps: dict[str, Json]
    """The data of those that the scheduler and the plugins mount, by name."""
    services: list[Json]
    monitors: list[Json]
    nodes: list[Json]


def schedulers(client: Client, namespace: str = "") -> list[Json]:
    return _labelled(client, api.DEPLOYMENTS, namespace, _SCHEDULER)


def plugins(client: Client, namespace: str = "") -> list[Json]:
    return _labelled(client, api.DAEMON_SETS, namespace, _PLUGIN)


def webhooks(client: Client) -> list[Json]:
    return [
        body
        for body in client.items(api.WEBHOOKS)
        if any(each["name"] == WEBHOOK for each in body.get("webhooks") or ())
    ]


def read(client: Client, namespace: str) -> Hami:
    """With no namespace, it looks in all."""
    found = schedulers(client, namespace)
    if not found:
        raise AccessError(
            f"HAMi is not in {f'namespace {namespace}' if namespace else 'this cluster'}: no "
            f"Deployment has the label {_COMPONENT}={_SCHEDULER}"
        )
    if len(found) > 1:
        listed = ", ".join("{namespace}/{name}".format_map(each["metadata"]) for each in found)
        raise AccessError(f"there are several of HAMi's schedulers ({listed}); choose one with -n")
    home = found[0]["metadata"]["namespace"]
    daemons = plugins(client, home)
    volumes = (v for each in (*found, *daemons) for v in pod_spec(each).get("volumes", ()))
    config_maps = {
        name: body.get("data") or {}
        for name in {volume["configMap"]["name"] for volume in volumes if "configMap" in volume}
        if (body := client.find(api.CONFIG_MAPS, name, home))
    }
    return Hami(
        found[0],
        daemons,
        webhooks(client),
        config_maps,
        _labelled(client, _SERVICES, home, _SCHEDULER, _PLUGIN),
        _monitors(client, home),
        list(client.items(api.NODES)),
    )


def _labelled(client: Client, resource: Resource, namespace: str, *components: str) -> list[Json]:
    labels = f"{_COMPONENT} in ({','.join(components)})"
    return list(client.items(resource, namespace, labelSelector=labels))


def _monitors(client: Client, namespace: str) -> list[Json]:
    if not client.find(_DEFINITIONS, f"{_MONITORS.plural}.{_MONITORS.group}"):
        return []  # There is no Prometheus Operator.
    return _labelled(client, _MONITORS, namespace, _SCHEDULER, _PLUGIN)
