"""Frozen values. No I/O and no vendor's names. Memory is in MiB, cores in percent of one card."""
