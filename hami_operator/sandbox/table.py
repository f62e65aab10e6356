"""The vendors as the sandbox's settings have them."""

import time
from contextlib import suppress
from pathlib import Path

from hami_operator.formats import FormatError
from hami_operator.formats.limits import Defaults
from hami_operator.sandbox.settings import FILE
from hami_operator.settings import OperatorSettings, read_yaml

_LOOK_SECONDS = 0.2


class Table:
    """The kubelet outlives `sandbox restart`, so it follows the file."""

    def __init__(self, directory: Path) -> None:
        self._file, self._defaults = directory / FILE, Defaults()
        self._written, self._look_at = 0, 0.0

    def defaults(self) -> Defaults:
        """A file with a mistake changes nothing, as `up` and `restart` refuse it."""
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            with suppress(FormatError, OSError):
                if (written := self._file.stat().st_mtime_ns) != self._written:
                    self._written = written
                    self._defaults = OperatorSettings.of(read_yaml(self._file), {}).defaults
        return self._defaults
