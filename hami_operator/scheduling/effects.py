"""What the scheduler wants done. The reconciler does it, and reports back where that is noted."""

from typing import NamedTuple

from hami_operator.model.charges import Charge
from hami_operator.model.pods import Group, Pod
from hami_operator.model.refusals import Refusal
from hami_operator.model.reservations import Claim, Drain, Preemption


class Wake(NamedTuple):
    """Have kube-scheduler try the pod again. A failure goes to `Scheduler.wake_failed`."""

    pod: Pod
    nominate: str = ""
    """The node that it should try first."""


class LetIn(NamedTuple):
    """As `Wake`, for a pod that is outside: lift our gate. It is repeated until that is done."""

    pod: Pod
    nominate: str = ""


class StoreClaims(NamedTuple):
    """A drain's, for the next leader and for `why`. It works without them."""

    plan: Drain
    claims: tuple[Claim, ...]


class ClearClaim(NamedTuple):
    pod: Pod


class Prepare(NamedTuple):
    """Try each eviction as a dry run, then store the claims. Report to `Scheduler.prepared`."""

    plan: Preemption
    claims: tuple[Claim, ...]
    nominate: bool
    """Also nominate each seat's node, so that kube-scheduler and autoscalers know of the plan."""


class Evict(NamedTuple):
    """Those that were not evicted go to `Scheduler.spared`."""

    plan: Preemption
    seats: tuple[Charge, ...]
    berths: tuple[Charge, ...] = ()


class MarkMeek(NamedTuple):
    """Note on the pod that it replaces an idle one, for the next leader."""

    pod: Pod


class InVain(NamedTuple):
    """Say that pods were evicted for these seats, which are now given up."""

    seats: tuple[Charge, ...]


class Resume(NamedTuple):
    """End these pods' wait inside bind. With a refusal, their binds fail."""

    uids: tuple[str, ...]
    refusal: Refusal | None = None


class LookUp(NamedTuple):
    """The watch has not shown a pod that we bound. If it is gone, call `Scheduler.bind_failed`."""

    pod: Pod


class CountFinished(NamedTuple):
    """Count the group's succeeded pods, for `Ledger.count_finished`."""

    group: Group


class ReadVolumes(NamedTuple):
    """Read which nodes their volumes allow. Always report to `Scheduler.volumes_read`."""

    pods: tuple[Pod, ...]
    running: bool = False
    """They are to be moved."""


class HoldExpired(NamedTuple):
    pod: Pod


Effect = (
    Wake
    | LetIn
    | StoreClaims
    | ClearClaim
    | Prepare
    | Evict
    | MarkMeek
    | InVain
    | Resume
    | LookUp
    | CountFinished
    | ReadVolumes
    | HoldExpired
)
