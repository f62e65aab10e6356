"""`kubectl hami ungate`."""

import sys

import click

from hami_operator.cli.kubectl import AdministratorCommand, Session, warn
from hami_operator.console.text import counted
from hami_operator.console.ungating import lift_all
from hami_operator.formats import names


@click.command("ungate", cls=AdministratorCommand)
def command(session: Session) -> None:
    """Lift the scheduling gate hami.io/queue from all pods, or with -n from a namespace's.

    Run it after uninstalling or downgrading the operator. Other gates stay. The exit status is 1
    if a pod still has the gate.
    """
    outcome = lift_all(session.client, session.namespace)
    for pod, error in outcome.failures.items():
        warn(f"{pod} still has the gate: {error}")
    line = f"Lifted the gate {names.GATE} from {counted(outcome.lifted, 'pod')}"
    session.show(outcome._asdict(), lambda: [line])
    sys.exit(bool(outcome.failures))
