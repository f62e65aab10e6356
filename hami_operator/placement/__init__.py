"""Where a pod goes. Every answer is a function of a snapshot, and nothing here does I/O."""
