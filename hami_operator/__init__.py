"""Share Kubernetes GPUs by memory and compute."""

__version__ = "0.1.0"
