"""What differs from one maker's cards to another's.

A vendor is a row, a `Vendor`. With it, `formats` reads a node's inventory and a pod's request into
the model, and writes an allocation back. No routine there names a vendor. A row overrides a method
only where no column will do.

Accepting a card and choosing a set are not in the row. It states its rules in the model's terms
(sizes, marks, wiring, groups and a bond), so `placement` has one routine for every vendor.
"""

from hami_operator.vendors.nvidia import NVIDIA
from hami_operator.vendors.rows import ROWS
from hami_operator.vendors.seam import Vendor
from hami_operator.vendors.table import Vendors

__all__ = ["DEFAULT", "SHIPPED", "Vendor", "Vendors"]

DEFAULT = NVIDIA
SHIPPED = Vendors((NVIDIA, *ROWS))
