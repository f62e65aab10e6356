"""What differs from one maker's cards to another's.

A vendor is a row of names, a `Vendor`. With it, `formats` reads a node's inventory and a pod's
request into the model, and writes an allocation back. No routine there names a vendor.

Accepting a card and choosing a set are not in the row. They need only the model's amounts, so
`placement.accepting` and `placement.fit` are the one routine for every vendor.
"""

from hami_operator.vendors.nvidia import NVIDIA
from hami_operator.vendors.seam import Vendor

__all__ = ["DEFAULT", "Vendor"]

DEFAULT = NVIDIA
