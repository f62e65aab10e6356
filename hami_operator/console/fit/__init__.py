"""`kubectl hami fit`: what would become of a manifest if it were applied now.

`objects`, `workloads`, `counts` and `unread` read the manifest. `applying` and `admitting` ask the
API server about it. `rollouts` knows how its pods replace the old ones. `native`, `needs` and
`rooms` count them against quotas and cards, and `whatif` puts these steps together.
"""
