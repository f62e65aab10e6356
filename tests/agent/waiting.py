from hami_operator.cluster.api import path
from hami_operator.formats import names
from hami_operator.formats.nodes import read_node
from tests.lab import eventually


async def until(condition, what):
    async def probe():
        return condition()

    await eventually(probe, what)


async def node_is(lab, condition, name=None, read=read_node):
    async def probe():
        return condition(read(await lab.api.get(path("nodes", name=name or lab.node_name()))))

    await eventually(probe, "the node's registration")


async def pause_is(lab, cause, name=None):
    def pause(body):
        return body["metadata"].get("annotations", {}).get(names.PAUSED, "")

    await node_is(lab, lambda text: cause in text, name, pause)
