"""`least-waste` puts a pod where the least GPU is expected to stay unused in the end.

The unit is one card, and the node with the lowest cost wins::

    cost = holes + kinds + stranded + blocks + breaking + doubt * slack

    holes    = the sum over the pod's cards of  fill(before) - fill(after) - worth
    kinds    = the sum over them of  worth * 0.3 * (capacity + (1 + 10 * doubt) * scarcity)
    stranded = idle(CPU, RAM and fill after) - idle(CPU, RAM and fill before)
    blocks   = the sum over block sizes of  price * (blocks before - blocks after)
    breaking = up to 0.1 * (the node's cards - 1), if all of them are idle
    slack    = the node's idle cards * size + those that the pod opens + its free CPUs / 160

- *worth* is the part of a card that a container puts to use. Memory and cores count in proportion
  to the demand for them.
- *fill* is how much more a card is expected to take from the pods that have been arriving. It is 1
  for an idle card.
- *capacity* is how many pods a card of this kind holds, relative to the other kinds. *scarcity*,
  from 0 to 1, is how badly the pods that accept only some kinds need this one.
- *idle* is how much of a node's fill will be *stranded*, that is, left without CPU or RAM.
- A *block* is several idle cards on one node, with the CPU and RAM that a pod of so many cards
  needs. Its price rises as blocks grow scarcer than the demand for them.
- *breaking* does not depend on the arrivals. It is 0 until the fitting nodes that are in use have
  2 % of all cards idle, and full at 4 %.
- *size* is the memory of the node's cards over that of the smallest kind.
- *doubt* is 0 on a large cluster. On a small one it starts at 4, so that the tightest fit wins, and
  falls as independent pods arrive. It stays 4 for a pod that has room only in a small pool.

For example, every node of a large cluster has one card of 20,000 MiB, and all pods so far have
asked for 8,000 MiB and nothing else. Now a pod asks for 2,000 MiB, which is worth 0.1. Nothing can
be stranded, and there are no blocks::

    free MiB   fill before   fill after   holes   kinds    cost
        8000          0.40         0.00    0.30    0.03    0.33
       10000          0.40         0.40   -0.10    0.03   -0.07
       20000          1.00         0.80    0.10    0.03    0.13

The pod goes to the second node, where it uses memory that no usual pod could have used. The
tightest fit, on the first node, would have spoiled the room for a usual pod.

`workload` counts the shapes that arrive. `forecast` turns them into the tables of fill and idle for
one size of card, and `cells` says where a card is in those tables. `outlook` joins the tables for
the cluster's kinds of card, `doubt` weighs them, and `cost` evaluates the formula on all candidates
at once. On a card that is cut at fixed places, `places` stands in for the holes.
"""
