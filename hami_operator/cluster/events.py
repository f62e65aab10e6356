"""Events on pods."""

import hashlib
import logging
from datetime import UTC, datetime

from hami_operator.cluster.api import Api, ClusterError, Conflict, path
from hami_operator.model.pods import Pod

log = logging.getLogger(__name__)


async def post_event(api: Api, pod: Pod, reason: str, message: str, kind: str = "Warning") -> None:
    """Its name follows from its content, so saying the same again, from any replica, adds none."""
    digest = hashlib.sha256(f"{pod.uid} {reason} {message}".encode()).hexdigest()[:16]
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    subject = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name}
    event = {
        "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{digest}"},
        "involvedObject": subject | {"uid": pod.uid},
        "type": kind,
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "hami-operator"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.post(path("events", pod.namespace), event)
    except Conflict:
        pass
    except ClusterError as error:
        log.warning("Could not post %s on %s: %s", reason, pod.key, error)
