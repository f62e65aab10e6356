"""All the vendors that one installation serves."""

from collections.abc import Iterable, Iterator

from hami_operator.vendors.seam import Vendor


class Vendors:
    def __init__(self, rows: Iterable[Vendor]) -> None:
        """The default one comes first."""
        self._rows = {row.key: row for row in rows}
        self.default = self._rows[""]
        self._by_resource = {name: row for row in self for name in row.resources}
        self._by_sign = self._by_resource | {row.register: row for row in self if row.register}
        self._by_allocation = {row.allocated: row for row in self}
        self.resources = frozenset(self._by_resource)
        self.choice_keys = frozenset(key for row in self for key in row.choice_keys)

    def __iter__(self) -> Iterator[Vendor]:
        return iter(self._rows.values())

    def __getitem__(self, key: str) -> Vendor:
        """By the model's name for it."""
        return self._rows[key]

    def allocated_in(self, annotations: Iterable[str]) -> list[Vendor]:
        """Those whose cards a pod has, even if their resources have been renamed since."""
        return [self._by_allocation[key] for key in annotations if key in self._by_allocation]

    def named_by(self, keys: Iterable[str]) -> list[Vendor]:
        """Those whose resource or registration is among these keys, in the table's order."""
        found = {self._by_sign[key] for key in keys if key in self._by_sign}
        return [row for row in self if row in found] if len(found) > 1 else list(found)
