"""Kunlun's shared cards, each of which is cut into equal parts."""

from hami_operator.model.allocations import Share
from hami_operator.model.cards import WHOLE, Size, Wiring
from hami_operator.model.marks import badge, every
from hami_operator.model.requests import Ask, Container
from hami_operator.vendors.seam import Annotations, Limits, Vendor, lists_of, pair

MEMORY = 98304
SECOND_LISTS = "baidu.com/use-gpuuuid", "baidu.com/nouse-gpuuuid"


class Equal(Vendor):
    def ask(self, container: Container, limits: Limits, annotations: Annotations) -> Ask:
        size = self.rung(limits.memory or MEMORY)
        own = self._badge(size)
        others = badge(*range(len(self.ladder))) - own
        ask = Ask(container, limits.cards or 1, size.memory, cores=size.cores, vendor=self.key)
        return ask._replace(badge=own, shuns=every(others))

    def charged(self, written: Share, ask: Ask, annotations: Annotations) -> Share:
        return written._replace(marks=self._badge(self.rung(written.memory)))

    def _badge(self, size: Size) -> int:
        return badge(self.ladder.index(size))


SHARED = Equal(
    word="XPU",
    maker="Kunlun",
    register="hami.io/node-register-xpu",
    # The driver has 32 handles, of which the cards themselves use 8.
    most_devices=24,
    wiring=Wiring.WINGS,
    count="kunlunxin.com/vxpu",
    memory="kunlunxin.com/vxpu-memory",
    ladder=tuple(Size("", MEMORY // parts, WHOLE // parts) for parts in (4, 2, 1)),
    **lists_of("xpu"),
    second_lists=SECOND_LISTS,
    **pair("xpu"),
)
