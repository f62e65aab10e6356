"""`python -m tests.node.building` builds the Dockerfile with buildah, on a base made here.

It builds the last release's too, for the test of upgrading.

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
LAST_RELEASE = "32092ba"
LAST_ARCHIVE = ARCHIVE.with_name(f"image-{LAST_RELEASE}.tar")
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


def export_last_release(folder):
    files = subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=ROOT)
    folder.mkdir()
    subprocess.run(["tar", "--extract"], input=files, cwd=folder, check=True)
    return folder


def build(scratch):
    def buildah(*words):
        storage = (f"--root={scratch}/root", f"--runroot={scratch}/run", "--storage-driver=vfs")
        return subprocess.check_output(["buildah", *storage, *words], text=True).strip()

    base = buildah("from", "scratch")
    furnish(Path(buildah("mount", base)))
    buildah("config", "--env=PATH=/opt/base:/bin", base)
    buildah("commit", "--quiet", "--rm", base, _BASE)
    ARCHIVE.parent.mkdir(exist_ok=True)

    def image(source, tag, archive):
        draft, name = Path(scratch, "image.tar"), f"docker.io/library/hami-operator:{tag}"
        options = ("--quiet", "--isolation=chroot", "--pull-never", f"--build-arg=BASE={_BASE}")
        buildah("build", *options, f"--tag=docker-archive:{draft}:{name}", source)
        shutil.move(draft, archive)

    if not LAST_ARCHIVE.exists():
        image(export_last_release(Path(scratch, "last")), LAST_RELEASE, LAST_ARCHIVE)
    image(ROOT, __version__, ARCHIVE)


if __name__ == "__main__":
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as scratch:
        build(scratch)
