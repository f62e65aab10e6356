"""`kubectl hami defrag`. `proposing` finds the moves, and `applying` has the operator make them."""
