"""The kinds of panel that the dashboard uses, built with Grafana's foundation SDK."""

from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models.dashboard import (
    DataTransformerConfig,
    DynamicConfigValue,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
COLORS = {
    "OK": "green",
    "BAD": "red",
    "UNCERTAIN": "yellow",
    "pass": "green",
    "fail": "red",
    "needs-review": "yellow",
    "Budget": "red",
}


def number(title: str, about: str, query: str, unit: str, *, width: int, red_from: float | None = None) -> Any:
    panel = _panel(stat.Panel(), title, about, unit, width).height(5).with_target(_target(query, title).instant())
    panel.reduce_options(_last()).graph_mode(style.BigValueGraphMode.NONE).no_value("Unknown")
    if red_from is None:
        return panel.color_mode(style.BigValueColorMode.NONE)
    # The base colour is also that of an unknown value, which must not look good.
    steps = [Threshold(color="transparent"), Threshold(0, "green"), Threshold(red_from, "red")]
    thresholds = dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps)
    return panel.color_mode(style.BigValueColorMode.BACKGROUND).thresholds(thresholds)


def ranking(title: str, about: str, query: str, labels: list[str], color: str, *, width: int) -> Any:
    target = _target(query, _legend(labels)).instant()
    return (
        _panel(bargauge.Panel(), title, about, "short", width)
        .with_target(target)
        .display_name(" ".join(f"${{__field.labels.{label}}}" for label in labels))  # or a lone bar has no name
        .reduce_options(_last())
        .orientation(style.VizOrientation.HORIZONTAL)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color(color))
        .min(0)
        .no_value("None")
    )


def lines(title: str, about: str, queries: dict[str, str], unit: str, *, width: int) -> Any:
    panel = _panel(timeseries.Panel(), title, about, unit, width).interval("1m").max_data_points(120).min(0)
    panel.legend(common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))
    for ref, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_target(query, legend, ref).range())
    return panel


def bars(title: str, about: str, labels: list[str], query: str, unit: str, *, width: int) -> Any:
    panel = lines(title, about, {_legend(labels): query}, unit, width=width)
    panel.draw_style(style.GraphDrawStyle.BARS).bar_alignment(style.BarAlignment.BEFORE).fill_opacity(80)
    return panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))


def colored(panel: Any, *names: str) -> Any:
    for name in names:
        panel.override_by_name(name, [DynamicConfigValue("color", {"mode": "fixed", "fixedColor": COLORS[name]})])
    return panel


def per_service(title: str, about: str, queries: dict[str, str], *, width: int) -> Any:
    """A named share for each query and service."""
    panel = _panel(stat.Panel(), title, about, "percentunit", width).decimals(1).no_value("Unknown")
    for ref, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_target(query, legend, ref).instant())
    panel.reduce_options(_last()).graph_mode(style.BigValueGraphMode.NONE).color_mode(style.BigValueColorMode.NONE)
    return panel.text_mode(style.BigValueTextMode.VALUE_AND_NAME)


def dashed(panel: Any, names: str) -> Any:
    """`names` is a regular expression."""
    return panel.override_by_regexp(names, [DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [6, 6]})])


def share_table(title: str, about: str, rows: dict[str, str], columns: dict[str, str]) -> Any:
    """`rows` has the labels that make a row, and their headings. The first column is a count and the others shares."""
    panel = _panel(table.Panel(), title, about, "percentunit", 24)
    names = dict(rows)
    for ref, (column, query) in zip(ascii_uppercase, columns.items(), strict=False):
        panel.with_target(_target(query, column, ref).instant().format(PromQueryFormat.TABLE))
        names[f"Value #{ref}"] = column
    organize = {"excludeByName": {"Time": True}, "renameByName": names}
    panel.with_transformation(DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(DataTransformerConfig(id_val="organize", options=organize))
    return panel.override_by_name(next(iter(columns)), [DynamicConfigValue("unit", "short")])


def _panel(builder: Any, title: str, about: str, unit: str, width: int) -> Any:
    return builder.title(title).description(about).datasource(DATASOURCE).unit(unit).span(width).height(8)


def _target(query: str, legend: str, ref: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(query).legend_format(legend).ref_id(ref)


def _legend(labels: list[str]) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def _last() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])
