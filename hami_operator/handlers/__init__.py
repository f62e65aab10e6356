"""Kopf, and the handlers that feed the cache."""
