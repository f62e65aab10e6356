"""`doctor --probe`: a small GPU pod on each kind of node.

`targets` chooses the nodes, `running` runs the pods and removes them, `script` is what runs in
them, and `verdicts` reads what became of each.
"""
