"""What a pod's spec demands of its node and of the pods around it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hami_operator.model.selectors import Requirement, Toleration, selects

NAMESPACE_NAME = "kubernetes.io/metadata.name"
_ANY_ADDRESS = "0.0.0.0"

Labels = Mapping[str, str]
Alternatives = tuple[tuple[Requirement, ...], ...]
"""A node must meet all the requirements of one of these."""
Reach = tuple[Alternatives, ...]
"""The nodes that a pod's volumes allow: those that pass each of these."""


def reaches(reach: Reach, labels: Labels) -> bool:
    """Whether the volumes allow the node with these labels."""
    return all(any(selects(each, labels) for each in options) for options in reach)


class Port(NamedTuple):
    """A host port."""

    number: int
    protocol: str = "TCP"
    address: str = _ANY_ADDRESS

    def clashes(self, other: "Port") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


class Peers(NamedTuple):
    """The pods that a rule is about. Nodes with one value of the label `key` form a domain."""

    key: str
    selector: tuple[Requirement, ...] | None
    """None selects no pod."""
    namespaces: tuple[str, ...]
    namespace_selector: tuple[Requirement, ...] | None = None

    def include(self, namespace: str, labels: Labels, namespaces: Mapping[str, Labels]) -> bool:
        if namespace not in self.namespaces and (
            self.namespace_selector is None
            or not selects(
                self.namespace_selector, namespaces.get(namespace) or {NAMESPACE_NAME: namespace}
            )
        ):
            return False
        return self.selector is not None and selects(self.selector, labels)


class Spread(NamedTuple):
    """A topology spread constraint that must hold."""

    peers: Peers
    skew: int = 1
    least_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class Hosts(NamedTuple):
    """A bound pod keeps only `ports` and `apart`, which still bear on others."""

    alternatives: Alternatives = ((),)
    tolerations: tuple[Toleration, ...] = ()
    ports: tuple[Port, ...] = ()
    apart: tuple[Peers, ...] = ()
    """Required anti-affinity."""
    near: tuple[Peers, ...] = ()
    """Required affinity."""
    spreads: tuple[Spread, ...] = ()
    unmodelled: tuple[str, ...] = ()
    """Its volumes and resource claims. The books do not say which nodes those allow."""

    @property
    def order_matters(self) -> bool:
        """Whether a node can start to suit the pod because another pod was placed first."""
        return bool(self.near or self.spreads)

    def label_keys(self) -> Iterator[str]:
        """The pod labels that its rules look at."""
        for peers in (*self.apart, *self.near, *(spread.peers for spread in self.spreads)):
            yield from (each.key for each in peers.selector or ())


ANYWHERE = Hosts()
