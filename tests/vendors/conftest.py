from tests.scheduling.conftest import _same_uids

__all__ = ["_same_uids"]
