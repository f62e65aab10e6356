"""`python -m tests.node.building` builds the Dockerfile with buildah, on a base made here.

It runs before the node is shut in, because pip needs the package index. The base is this
machine's own Python, with pip and the libraries that it and our dependencies link to.
"""

import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pip

from hami_operator import __version__

ROOT = Path(__file__).parents[2]
ARCHIVE = ROOT / ".sandbox" / "image.tar"
_BASE = "localhost/python:test"
_NOT_NEEDED = shutil.ignore_patterns("site-packages", "test", "idlelib", "config-*", "*.opt-?.pyc")


def furnish(root):
    def place(path):
        target = root / Path(path).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    shutil.copytree(library, place(library), ignore=_NOT_NEEDED)
    asked = [python, "-c", "import site; print(site.getsitepackages()[0])"]
    packages = subprocess.check_output(asked, text=True).strip()
    shutil.copytree(pip.__path__[0], place(f"{packages}/pip"))
    programs = [python, *library.glob("lib-dynload/*.so")]
    programs += Path(sysconfig.get_path("platlib")).glob("*/*/*.so")
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for file in {str(python), *re.findall(r"(/\S+) \(0x", linked)}:
        if not file.startswith(sys.prefix):
            shutil.copy(file, place(file))
    shutil.copy(shutil.which("busybox"), place("/bin/sh"))
    place("/opt/base/python3").symlink_to(python)
    shutil.copy(ssl.get_default_verify_paths().cafile, place("/etc/authorities.pem"))
    settings = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    index = "".join(f"{line}\n" for line in re.findall(r"\.(index-url=.*)", settings)[-1:])
    config = "[global]\ncert=/etc/authorities.pem\n" + index.replace("'", "")
    place("/etc/pip.conf").write_text(config)
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)


def build(scratch):
    def buildah(*words):
        storage = (f"--root={scratch}/root", f"--runroot={scratch}/run", "--storage-driver=vfs")
        return subprocess.check_output(["buildah", *storage, *words], text=True).strip()

    base = buildah("from", "scratch")
    furnish(Path(buildah("mount", base)))
    buildah("config", "--env=PATH=/opt/base:/bin", base)
    buildah("commit", "--quiet", "--rm", base, _BASE)
    ARCHIVE.parent.mkdir(exist_ok=True)
    draft = Path(scratch, "image.tar")
    name = f"docker.io/library/hami-operator:{__version__}"
    options = ("--quiet", "--isolation=chroot", "--pull-never", f"--build-arg=BASE={_BASE}")
    buildah("build", *options, f"--tag=docker-archive:{draft}:{name}", ROOT)
    shutil.move(draft, ARCHIVE)


if __name__ == "__main__":
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as scratch:
        build(scratch)
