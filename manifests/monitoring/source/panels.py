"""Our few kinds of panel."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as parts
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from hami_operator.vendors import DEFAULT

BYTES, PART, PERCENT, COUNT, SECONDS, RATE = "bytes", "percentunit", "percent", "short", "s", "ops"
"""Grafana's units. A part runs from 0 to 1, and a percent from 0 to 100."""

_SOURCE = parts.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "hami-operator"


class Column(NamedTuple):
    title: str
    unit: str
    query: str


def board(uid: str, title: str, variables: Sequence[Any], *panels: Any) -> tuple[str, str]:
    """The UID and the JSON. Panels fill rows that are 24 wide."""
    others = dashboard.DashboardLink("GPU dashboards").type(parts.DashboardLinkType.DASHBOARDS)
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags([_TAG])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(parts.DashboardCursorSync.CROSSHAIR)
        .link(others.tags([_TAG]).keep_time(True).include_vars(True))
        .variables([source.id("datasource"), *variables])
    )
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number).datasource(_SOURCE))
    return uid, JSONEncoder(sort_keys=True, indent=1).encode(built.build()) + "\n"


def _variable(label: str, query: str) -> Any:
    return (
        dashboard.QueryVariable(label)
        .id(label)
        .label(label.title())
        .datasource(_SOURCE)
        .query(query)
        .refresh(parts.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(parts.VariableSort.ALPHABETICAL_ASC)
    )


def vendor_choice(series: str) -> Any:
    """NVIDIA's series have no vendor, so its value is a pattern that matches none too."""
    name, value = DEFAULT.word, f"{DEFAULT.word}|"
    named = f'label_replace(count by (vendor) ({series}), "vendor", "{value}", "vendor", "")'
    return (
        _variable("vendor", f"query_result({named})")
        .regex('/vendor="(?<value>(?<text>[^"|]+)[|]?)"/')
        .current(parts.VariableOption(text=name, value=value))
    )


def choice(label: str, series: str, several: bool = False) -> Any:
    variable = _variable(label, f"label_values({series}, {label})")
    if several:
        everything = parts.VariableOption(text="All", value="$__all")
        variable.multi(True).include_all(True).all_value(".+").current(everything)
    return variable


def _query(number: int, text: str) -> Any:
    return prometheus.Dataquery().ref_id(chr(ord("A") + number)).expr(text)


def figure(title: str, unit: str, query: str, about: str = "") -> Any:
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .unit(unit)
        .span(4)
        .height(4)
        .color_mode(kinds.BigValueColorMode.NONE)
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(_query(0, query).instant())
    )


def graph(title: str, unit: str, queries: Mapping[str, str], about: str = "") -> Any:
    """The queries are by their legends."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(kinds.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about)
        .unit(unit)
        .min(0)
        .span(12)
        .height(8)
        .fill_opacity(8)
        .color_scheme(dashboard.FieldColor().mode(parts.FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.placement(kinds.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(kinds.SortOrder.DESCENDING))
    )
    for number, (name, query) in enumerate(queries.items()):
        panel.with_target(_query(number, query).legend_format(name).range())
    return panel


def table(title: str, labels: Mapping[str, str], *columns: Column, about: str = "") -> Any:
    """One row for each value of the labels, which are given with their titles.

    It is sorted by its first column, and needs at least two.
    """
    panel = tables.Panel().title(title).description(about).span(24).height(9)
    titles = dict(labels)
    for number, column in enumerate(columns):
        query = _query(number, column.query).instant().format(PromQueryFormat.TABLE)
        titles[f"Value #{query.build().ref_id}"] = column.title
        unit = parts.DynamicConfigValue(id_val="unit", value=column.unit)
        panel.with_target(query).override_by_name(column.title, [unit])
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: at for at, name in enumerate(titles)},
        "renameByName": titles,
    }
    return (
        panel.with_transformation(parts.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(parts.DataTransformerConfig(id_val="organize", options=layout))
        .sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    )
