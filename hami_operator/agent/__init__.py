"""The node agent: inventory, device plugin, container lister, feedback loop and metrics."""
