"""Programs from conda-forge, kept in the user's cache."""

import hashlib
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import platformdirs
import rattler

from hami_operator.sandbox import SandboxError

KUBERNETES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")


async def install(specs: Sequence[str] = KUBERNETES) -> Path:
    """The folder that holds the packages' programs."""
    cache = platformdirs.user_cache_path("hami-operator", ensure_exists=True)
    prefix = cache / hashlib.sha256(" ".join(specs).encode()).hexdigest()[:12]
    if not prefix.exists():
        # Built aside and renamed, so that a half-finished download is never taken for the real one.
        draft = Path(tempfile.mkdtemp(dir=cache))
        try:
            virtual = rattler.VirtualPackage.detect()
            records = await rattler.solve(["conda-forge"], list(specs), virtual_packages=virtual)
            await rattler.install(records, draft, show_progress=False)
            if not prefix.exists():
                draft.rename(prefix)
        except Exception as error:  # py-rattler's errors share no base class.
            cause = " ".join(str(error).split())
            raise SandboxError(
                f"cannot get {', '.join(specs)} from conda-forge: {cause}"
            ) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return prefix / "bin"
