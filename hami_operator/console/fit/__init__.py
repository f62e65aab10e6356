"""`kubectl hami fit`: what would become of a manifest if it were applied now.

`objects`, `workloads`, `counts` and `unread` read the manifest. `applying` and `admitting` ask the
API server about it. `native` and `rooms` count its pods against quotas and cards, and `whatif` puts
these steps together.
"""
