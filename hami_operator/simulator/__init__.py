"""Replays traces of GPU pods through the placement code, beside published baselines."""
