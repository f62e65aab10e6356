"""A real control plane on loopback. Only the kubelet and the cards are simulated."""


class SandboxError(Exception):
    """The message is one line, and says where to look."""
