"""The rounds that keep cards in the mode that the settings ask for, and their instances in step."""

import logging
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

from hami_operator.agent import claims, instances, matching, modes, processes
from hami_operator.agent.claims import Claim
from hami_operator.agent.deeds import Deeds, Owner
from hami_operator.agent.delivery import Delivery
from hami_operator.agent.drivers import Driver, Gpu, Layout, MigError
from hami_operator.agent.host import Host
from hami_operator.agent.matching import RefusedError, Waiting
from hami_operator.agent.modes import Verdict
from hami_operator.agent.partitioner import Held, Partitioner
from hami_operator.agent.profiles import Cut
from hami_operator.agent.settings import AgentSettings
from hami_operator.agent.view import View
from hami_operator.cluster.api import Api, ClusterError, path
from hami_operator.formats import FormatError, Json, pods, registrations
from hami_operator.model.allocations import Share
from hami_operator.vendors.nvidia import NVIDIA

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 120
"""In periods, between tries at a change of mode."""


class Mig:
    def __init__(self, api: Api, driver: Driver, view: View) -> None:
        self._api, self._driver, self._view = api, driver, view
        settings = view.settings
        self.informed = False
        """A round has been made, so the instances of live pods are back if they can be."""
        deeds = Deeds(settings.hook_dir / "instances.json", Host(settings.host_root))
        runs = partial(processes.pod_runs, settings.host_root / "proc")
        self._partitioner = Partitioner(driver, deeds, self._is_live, runs)
        self._verdicts: dict[str, Verdict] = {}
        self._unmatched: dict[str, str] = {}
        self._switching: set[str] = set()
        self._tries: dict[str, tuple[float, int, str]] = {}
        """By card: when to try next, the pause after that, and what the driver last said."""
        self._logged: dict[str, str] = {}

    @property
    def problem(self) -> str:
        """Why the node can take no pods."""
        texts = {each.text for each in self._verdicts.values()}
        return modes.NO_RIGHTS if texts == {modes.NO_RIGHTS} else ""

    @property
    def cuts(self) -> dict[str, Cut]:
        return {card: self._partitioner.cut(card) for card in self._partitioner.layouts}

    @property
    def closed(self) -> set[str]:
        return {card for card, verdict in self._verdicts.items() if verdict.closed}

    @property
    def notes(self) -> dict[str, str]:
        """What its owner should know of each card."""
        found = {
            card: ". ".join(filter(None, (verdict.text, *self._partitioner.complaints(card))))
            for card, verdict in sorted(self._verdicts.items())
        }
        return {card: text for card, text in found.items() if text} | self._unmatched

    @property
    def held(self) -> list[Held]:
        return list(self._partitioner.held())

    async def let_go(self) -> None:
        try:
            await self._partitioner.let_go()
        except OSError as error:
            log.warning("Cannot record that the MIG instances are no longer ours: %s", error)

    async def serve(
        self, waiting: Waiting, shares: Sequence[Share], settings: AgentSettings, delivery: Delivery
    ) -> Any:
        """The answer for a container that has instances. None for one that has shares of cards."""
        if changing := self._switching.intersection(share.card for share in shares):
            raise RefusedError(
                f"{waiting} was given card {min(changing)}, whose MIG mode is changing; "
                "create the pod again"
            )
        if not shares[0].place:
            return None
        if not settings.manage_mig:
            raise RefusedError(f"{waiting} needs a MIG instance, and {modes.NO_RIGHTS}")
        owner = Owner(waiting.uid, *matching.key(waiting.pod))
        try:
            given = await self._partitioner.provide(owner, shares, delivery.way != "cdi")
            answer = instances.response(given, settings, delivery)
            instances.publish(self.held, settings, delivery)
        except OSError as error:
            raise RefusedError(
                f"{waiting} cannot have its MIG instance: {error}; create the pod again"
            ) from None
        return answer

    async def round(self, gpus: Collection[Gpu], delivery: Delivery) -> bool:
        """`gpus` have just been read. True if a mode may have changed, so they must be again."""
        settings, verdicts = self._view.settings, {}
        self._switching = set()
        bodies = [each.body for each in self._view.pods.items.values()]
        live = {body["metadata"]["uid"] for body in bodies if not pods.is_finished(body)}
        running = bodies if settings.manage_mig else ()
        claimed = list(claims.read(running, self._view.defaults, delivery.way != "cdi"))
        for gpu in gpus:
            verdict = await self._tend(gpu, settings, bodies, live, claimed)
            if not settings.excludes(gpu):
                verdicts[gpu.uuid] = verdict
        self._verdicts, troubles = verdicts, {}
        unmatched = settings.unmatched_mig_cards(gpus)
        self._unmatched = dict.fromkeys(unmatched, "it is in mig_cards, and not on this node")
        if settings.manage_mig:
            try:
                instances.publish(self.held, settings, delivery)
            except OSError as error:
                troubles[""] = f"Cannot describe the MIG instances to the runtime: {error}"
        troubles |= {card: f"Card {card}: {text}" for card, text in self.notes.items()}
        for card, text in troubles.items():
            if text != self._logged.get(card):
                log.warning("%s", text)
        self._logged = troubles
        self.informed = self.informed or not self._switching
        return bool(self._switching)

    async def _tend(
        self,
        gpu: Gpu,
        settings: AgentSettings,
        bodies: list[Json],
        live: Collection[str],
        claimed: list[Claim],
    ) -> Verdict:
        card, partitioner = gpu.uuid, self._partitioner
        if not gpu.answers:
            return self._verdicts.get(card, Verdict(closed=gpu.partitioned))
        wanted = settings.wants_mig(gpu)
        ours = (gpu.partitioned and wanted is not None) or partitioner.has_deeds(card)
        try:
            if settings.manage_mig and ours:
                await partitioner.tend(card, live, claimed)
            verdict = self._decide(gpu, settings, bodies)
            if verdict.switch:
                return await self._switch(gpu, settings, verdict)
        except (OSError, ClusterError) as error:
            return Verdict(str(error), closed=True)
        self._tries.pop(card, None)
        return verdict

    def _decide(self, gpu: Gpu, settings: AgentSettings, bodies: Iterable[Json]) -> Verdict:
        return modes.decide(
            gpu,
            settings.wants_mig(gpu),
            settings.manage_mig,
            self._partitioner.layouts.get(gpu.uuid, Layout()),
            matching.live(bodies, self._view.defaults),
            self._is_offered(gpu),
        )

    async def _switch(self, gpu: Gpu, settings: AgentSettings, verdict: Verdict) -> Verdict:
        due, pause, text = self._tries.get(gpu.uuid, (0, _FIRST_PAUSE, verdict.text))
        if time.monotonic() < due:
            return Verdict(text, closed=True)
        # A pod that was bound a moment ago is in this list, or else is refused the card.
        self._switching.add(gpu.uuid)
        here = f"spec.nodeName={settings.node_name},{pods.LIVE}"
        try:
            bodies = await self._api.items(path("pods"), fieldSelector=here)
        finally:
            self._switching.discard(gpu.uuid)
        if not (verdict := self._decide(gpu, settings, bodies)).switch:
            return verdict
        self._switching.add(gpu.uuid)
        try:
            await self._driver.mig("set_mode", gpu.uuid, int(bool(settings.wants_mig(gpu))))
        except OSError as error:
            remedy = "stop what else uses NVML on the node, such as DCGM, or reboot it"
            cause = f"the driver says {error}; {remedy}" if isinstance(error, MigError) else error
            text = f"its MIG mode cannot change yet: {cause}"
        due = time.monotonic() + pause * settings.period_seconds
        self._tries[gpu.uuid] = due, min(pause * 2, _LONGEST_PAUSE), text
        return Verdict(text, closed=True)

    def _is_offered(self, gpu: Gpu) -> bool:
        annotations = self._view.node["metadata"].get("annotations") or {}
        try:
            cards = registrations.decode(annotations.get(NVIDIA.register, "")).cards
        except FormatError:
            return False
        return any(
            card.uuid == gpu.uuid and not card.partitioned and card.is_cut == gpu.partitioned
            for card in cards
        )

    async def _is_live(self, owner: Owner) -> bool:
        body = await self._api.find(path("pods", owner.namespace, owner.name))
        return bool(body and body["metadata"]["uid"] == owner.uid and not pods.is_finished(body))
