"""`make manifests` builds the files that `kubectl apply -k` reads from the chart's templates."""

import asyncio
import re
import subprocess
from pathlib import Path

from hami_operator.sandbox import binaries

CHART = Path(__file__).parent
HELM = "kubernetes-helm=4"
_FLAGS = (
    "--namespace=hami-system",
    "--no-hooks",
    "--set=agent.settings.split_count=10",
    # kustomization.yaml knows the images by these names, and gives them their tags.
    "--set=image.tag=TAG",
    "--set=kubeScheduler.image.repository=kube-scheduler,kubeScheduler.image.tag=TAG",
)


async def files() -> dict[Path, str]:
    command = [await binaries.install([HELM]) / "helm", "template", CHART, *_FLAGS]
    text = await asyncio.to_thread(subprocess.check_output, command, text=True)
    # kustomize restarts the operator by renaming the ConfigMap, which it makes itself.
    text = re.sub(r":TAG\b| +checksum/config: .*\n", "", text)
    documents: dict[str, list[str]] = {}
    for part in re.split(r"^---\n# Source: .*/", text, flags=re.MULTILINE)[1:]:
        name, _, document = part.partition("\n")
        documents.setdefault(name, []).append(document.strip() + "\n")
    del documents["config.yaml"]
    return {
        CHART / name: f"# Built by `make manifests` from templates/{name}.\n" + "---\n".join(parts)
        for name, parts in documents.items()
    }


if __name__ == "__main__":
    for file, content in asyncio.run(files()).items():
        file.write_text(content)
