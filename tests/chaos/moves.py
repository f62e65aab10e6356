"""Whether the replacement of each moved pod kept its berth, and then ran."""

from tests.chaos.objects import is_loss
from tests.chaos.room import footprint, plus, within

LOSS_SECONDS = 3
"""How long after a card has gone a move to it may still be under way."""


class Moves:
    """Is shown each change in turn, before and after the cluster takes it."""

    def __init__(self, cluster, calms, excused):
        self._cluster, self._calms, self._excused = cluster, sorted(calms), excused
        self._excuses, self._losses = {}, {}

    def before(self, change):
        while self._calms and self._calms[0] < change.time:
            del self._calms[0]
            yield from self.close()

    def close(self):
        for move in self._open():
            yield from self._fail(move, "had not been bound when the cluster came to rest")

    def after(self, change, old):
        new, cluster = change.value, self._cluster
        if change.kind == "nodes" and is_loss(change, old):
            self._losses[change.key] = change.time
        if change.kind == "pods" and cluster.vacancies.is_wrongly_marked(old, new):
            yield "wrong mark", f"{new.key} is marked as the replacement of an idle pod"
        for move in self._open():
            berth = move.stand_in
            lost = change.time <= self._losses.get(berth.node, float("-inf")) + LOSS_SECONDS
            if lost or not self._exists(berth):
                self._excuses.setdefault(move, "a card or node was removed")
            if change.kind != "pods" or not (new and old) or old.node:
                continue
            asker = berth.uid in new.victims
            came = berth.node in (new.node, new.target) and not asker
            if came and cluster.queues_in_force.outranks(new, berth):
                self._excuses.setdefault(move, "a pod of higher priority took the room")
            # The churn would soon make other room, and hide that the berth was lost.
            if new.node == berth.node and new.owner != berth.owner and not self._has_room(move):
                yield from self._fail(move, f"lost its berth to {new.key}")

    def _open(self):
        return [each for each in self._cluster.vacancies.moves if not each.failed]

    def _exists(self, berth):
        node = self._cluster.nodes.get(berth.node)
        return node and footprint(berth.needs, berth.shares).keys() <= node.cards.keys()

    def _has_room(self, move):
        cluster, berth = self._cluster, move.stand_in
        room = cluster.room(p for p in cluster.bound if p.staying and p.uid not in move.leavers)
        return self._exists(berth) and all(
            within(plus(room.used[card], own), cluster.nodes[berth.node].cards[card])
            for card, own in footprint(berth.needs, berth.shares).items()
        )

    def _fail(self, move, how):
        move.failed = True
        if excuse := self._excuses.get(move):
            self._excused[excuse] += 1
        else:
            yield "move in vain", f"{move.stand_in.key} was moved, and its replacement {how}"
