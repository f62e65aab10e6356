"""The operator's /metrics."""
