"""An object and its pods on their way through the API server's checks."""

import re
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple

from hami_operator.console.client import Refused
from hami_operator.console.fit.answers import REFUSED
from hami_operator.console.fit.server import Owned
from hami_operator.console.fit.workloads import Contents, Workload
from hami_operator.formats import Json
from hami_operator.model.refusals import Reason

OUR_WEBHOOK = 'webhook "pods.hami.io"'
POLICY = re.compile(r"admission webhook|ValidatingAdmissionPolicy")
"""In the refusal of something that an administrator has set up."""
_ECHO = re.compile(r'Invalid value: ("([^"\\]|\\.){200,}"|\S*\{.{200,}\}): ')
"""The API server repeats the whole object, or template, in some of its refusals."""


class Fault(NamedTuple):
    reason: str
    message: str
    final: bool = True
    """Otherwise the pods themselves are sound, and it is worth saying whether there is room."""


@dataclass
class Part:
    workload: Workload
    pod: Json | None = None
    """As it would be stored."""
    fault: Fault | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass
class Tried:
    body: Json
    """As it would be stored, once the API server has said so."""
    namespace: str
    contents: Contents
    parts: list[Part] = field(default_factory=list)
    fault: Fault | None = None
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    existing: Json | None = None
    owned: list[Owned] = field(default_factory=list)
    same_pods: bool = False
    """It exists, and its templates stay as they are."""


def fault_of(error: Refused) -> Fault:
    """Raises the error again if it says nothing about the object."""
    said = _ECHO.sub("", str(error)).removeprefix(' "" is invalid: patch: ')
    if own := said.partition(f"{OUR_WEBHOOK} denied the request: ")[2]:
        return Fault(Reason.BAD_REQUEST, own)
    if "exceeded quota" in said:
        return Fault(Reason.QUOTA, said[said.index("exceeded quota") :])
    is_busy = error.status >= HTTPStatus.TOO_MANY_REQUESTS
    if is_busy and "webhook" not in said:
        raise error
    return Fault(REFUSED, said)


def lacks_namespace(error: Refused) -> bool:
    return error.status == HTTPStatus.NOT_FOUND and str(error).startswith("namespaces ")
