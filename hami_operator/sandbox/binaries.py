"""Programs from conda-forge, kept in the user's cache."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import platformdirs
import rattler
from rattler.exceptions import SolverError

from hami_operator.formats import shown
from hami_operator.sandbox import SandboxError

OLDEST_MINOR, DEFAULT_MINOR = 30, 34


def kubernetes(version: str = "") -> tuple[str, ...]:
    """The packages of a control plane."""
    version = version or os.environ.get("SANDBOX_KUBERNETES") or f"1.{DEFAULT_MINOR}"
    found = re.fullmatch(r"v?(1\.(\d{1,4})(?:\.\d+)?)", version.strip().lower(), re.ASCII)
    if not found or int(found[2]) < OLDEST_MINOR:
        raise SandboxError(
            f"cannot run Kubernetes {shown(version)}; write a version from 1.{OLDEST_MINOR} on, "
            f"such as 1.{DEFAULT_MINOR}"
        )
    return f"kubernetes-server={found[1]}", f"kubernetes-client={found[1]}", "etcd"


async def install(specs: Sequence[str] = ()) -> Path:
    """The folder that holds the packages' programs. Without `specs`, a control plane's."""
    specs = specs or kubernetes()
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
        except SolverError as error:
            raise SandboxError(
                f"conda-forge has no {specs[0].replace('=', ' ')} for this machine; "
                f"the sandbox is known to run on Kubernetes 1.{OLDEST_MINOR} to 1.{DEFAULT_MINOR}"
            ) from error
        except Exception as error:  # py-rattler's errors share no base class.
            cause = " ".join(str(error).split())
            raise SandboxError(
                f"cannot get {', '.join(specs)} from conda-forge: {cause}"
            ) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return prefix / "bin"
