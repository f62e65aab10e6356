"""`kubectl hami why`. Start at `inquiry`, which alone calls the API server."""

from hami_operator.console.why.explanations import GroupStatus, describe, group_status

__all__ = ["GroupStatus", "describe", "group_status"]
