"""What the plugin's commands share: kubectl's flags, output forms and failures."""

import os
import re
import signal
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import orjson

from hami_operator import __version__
from hami_operator.console import AccessError, installation, kubeconfig, surveying
from hami_operator.console.client import NAMESPACES, Client, Forbidden, Resource
from hami_operator.console.optional import said
from hami_operator.console.text import clean
from hami_operator.documents import yaml_text
from hami_operator.formats import FormatError
from hami_operator.formats.publication import Publication

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


class Failure(click.ClickException):
    exit_code = 2
    """1 is the answer "no"."""


class Session:
    """One command's flags, and the cluster that they lead to."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self._flags = flags
        self.namespace: str = flags.get("namespace") or ""
        """As given with -n."""
        self.output: str = flags.get("output") or ""
        self.wide = self.output == "wide"

    @cached_property
    def client(self) -> Client:
        flags = self._flags
        cluster, user, namespace = kubeconfig.target(flags["kubeconfig"], flags["context"])
        if flags["as"]:
            user = user | {"as": flags["as"], "as-groups": flags["as_group"]}
        client = Client(kubeconfig.Target(cluster, user, self.namespace or namespace))
        click.get_current_context().call_on_close(client.close)
        return client

    @cached_property
    def home(self) -> str:
        """The operator's namespace."""
        return self._flags["operator_namespace"] or installation.find_home(self.client)

    @cached_property
    def published(self) -> Publication:
        found = surveying.published(self.client, self.home)
        if not found.version:
            warn(f"no operator has published its settings in {self.home}; using the defaults")
        elif found.version != __version__:
            warn(f"this plugin is {__version__} and the operator {found.version}")
        return found

    def show(self, report: object, lines: Callable[[], Iterable[str]]) -> None:
        match self.output:
            case "json":
                click.echo(_json(report, orjson.OPT_INDENT_2))
            case "yaml":
                plain = orjson.loads(_json(report))
                click.echo(yaml_text(plain), nl=False)
            case _:
                click.echo("\n".join(lines()), color=False if os.environ.get("NO_COLOR") else None)


def _json(report: object, option: int = 0) -> bytes:
    return orjson.dumps(report, said, option | orjson.OPT_PASSTHROUGH_DATACLASS)


def warn(message: str) -> None:
    click.echo(f"Warning: {clean(message)}", err=True)


def stop_as_on_ctrl_c() -> None:
    """So that a command tidies up when it is terminated, or its terminal is closed."""
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP"):  # Windows lacks the second.
            signal.signal(number, signal.default_int_handler)


def names_of(resource: Resource, namespaced: bool = False, **params: str) -> Completer:
    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        try:
            with context:
                client = Session(context.params).client
                bodies = client.items(resource, client.namespace if namespaced else "", **params)
                return [name for b in bodies if (name := b["metadata"]["name"]).startswith(start)]
        except AccessError:
            return []

    return complete


def _contexts(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    try:
        known = kubeconfig.merged(context.params.get("kubeconfig"))["context"]
    except AccessError:
        return []
    return [name for name in known if name.startswith(start)]


def _namespace(_context: object, _option: object, name: str | None) -> str | None:
    if name and not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
        raise click.BadParameter("a namespace has only small letters, digits and hyphens")
    return name


_SHARED = (
    click.Option(
        ["-n", "--namespace"],
        metavar="NAME",
        callback=_namespace,
        shell_complete=names_of(NAMESPACES),
        help="The namespace.",
    ),
    click.Option(
        ["-o", "--output"],
        type=click.Choice(["json", "yaml", "wide"], case_sensitive=False),
        help="The output format.",
    ),
    click.Option(["--kubeconfig"], type=click.Path(path_type=Path), help="The kubeconfig file."),
    click.Option(["--context"], metavar="NAME", shell_complete=_contexts, help="Its context."),
    click.Option(["--as"], metavar="USER", help="A user to impersonate."),
    click.Option(["--as-group"], metavar="GROUP", multiple=True, help="A group of that user."),
    click.Option(
        ["--operator-namespace"],
        metavar="NAME",
        envvar="HAMI_NAMESPACE",
        callback=_namespace,
        help="The operator's, if it cannot be found.",
    ),
)
all_namespaces = click.option(
    "-A", "--all-namespaces", "everywhere", is_flag=True, help="Every namespace."
)


class PluginCommand(click.Command):
    """Its callback gets a `Session` in place of the shared flags."""

    who_may = "The ClusterRole hami-viewer grants all that this command needs."

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += _SHARED

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # kubectl takes -o=json, and click would read that as the format "=json".
        return super().parse_args(ctx, [re.sub(r"^(-[a-z])=(?=.)", r"\1", each) for each in args])

    def invoke(self, ctx: click.Context) -> Any:
        session = Session({each.name: ctx.params.pop(each.name) for each in _SHARED})
        ctx.params["session"] = session
        try:
            return super().invoke(ctx)
        except Forbidden as error:
            rights = "".join(f"  {clean(each)}\n" for each in error.permissions)
            raise Failure(f"you need permission to\n{rights}{self.who_may}") from None
        except (AccessError, FormatError) as error:
            raise Failure(clean(error)) from None


class AdministratorCommand(PluginCommand):
    who_may = "Run this command as an administrator."
