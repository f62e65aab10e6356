"""The dashboards and HAMi's old series names are written here, and built by `make monitoring`."""

from pathlib import Path

from manifests.monitoring.source import dashboards, legacy

_FOLDER = Path(__file__).parents[1]


def files() -> dict[Path, str]:
    boards = {_FOLDER / "dashboards" / f"{uid}.json": text for uid, text in dashboards.ALL}
    return boards | {_FOLDER / "legacy-names" / "rules.yaml": legacy.manifest()}
