"""`kubectl hami`: the books rebuilt with the user's own rights, and what can be read from them.

All calls to the API server go through `client`. People wait for these commands, so nothing here
imports the operator's asynchronous client, which alone takes a second to load.
"""


class AccessError(Exception):
    """The cluster could not be read. The message names the cause and the fix."""
