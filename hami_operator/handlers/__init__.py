"""Kopf, its watch streams, and the handlers that feed the cache."""
