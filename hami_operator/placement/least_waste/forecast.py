"""Tables of what a mix of shapes will make of the room that is left. The unit is one card."""

from typing import NamedTuple

import numpy as np

from hami_operator.model.cards import Card
from hami_operator.placement.least_waste.cells import CORE_STEPS, MEMORY_STEPS, SLOT_STEPS
from hami_operator.placement.least_waste.workload import Mix
from hami_operator.placement.table import Array

DRAWS = 16
"""A hole is expected to get the shape that suits it best among this many."""

REACH, GPU_STEPS, HOST_STEPS = 8, 10, 160
"""The stranding tables cover `REACH` cards in tenths, and 160 steps of CPU or RAM."""
TRIES = 4
"""Cards are stranded once this many shapes in a row lack the CPU or RAM to use them."""

TIDINESS = 1e-4
"""A tiny cost that breaks ties in favour of fuller cards and nodes."""

MOST_SHAPES = 64
"""A larger mix is sampled down, which bounds the time that a table takes."""
EPSILON = 1e-9

_HOST_UNITS = np.array([1000, 1024])


class Forecast(NamedTuple):
    """The tables for cards of one size."""

    fill: Array
    """How much more a card in each cell is expected to take."""
    memory_worth: float
    """How much of a shape's worth is its memory. The rest is its cores."""
    stranding: Array
    """How much GPU will be stranded, by resource (CPU or RAM), usable GPU and free resource.

    Each entry holds the four coefficients of a bilinear interpolation: the value, its change with
    one more step of the resource, with one more step of GPU, and the extra change with both.
    """
    host_step: Array


def forecast(mix: Mix, card: Card) -> Forecast:
    memory, cores = mix.parts(card)
    share = mix.share(card)
    fractional = share < 1
    weight = (mix.weight * mix.cards)[fractional]
    # A resource is worth as much as it is in demand: cores that nobody asks for are no waste.
    demand = (weight * memory[fractional]).sum(), (weight * cores[fractional]).sum()
    memory_worth = float(demand[0] / sum(demand)) if fractional.any() else 1.0
    worth = np.where(fractional, memory_worth * memory + (1 - memory_worth) * cores, 1)

    rows = np.maximum(1, (np.minimum(memory, 1) * MEMORY_STEPS + EPSILON).astype(np.intp))
    columns = (np.minimum(cores, 1) * CORE_STEPS + EPSILON).astype(np.intp)
    fill = _fill(rows[fractional], columns[fractional], worth[fractional], weight)

    # A shape of more than half a card also uses up the part of it that nobody can fill.
    beside = fill[_steps_left(memory, MEMORY_STEPS), _steps_left(cores, CORE_STEPS)]
    uses = np.where(fractional & (share > 0.5), 1 - beside, worth)
    single = (mix.cards == 1) & (share <= 1)
    host, weight = mix.host[:, single], mix.weight[single]
    per_card = (host * weight).sum(1) / max(EPSILON, (uses[single] * weight).sum())
    # The step is a power of two of cores or GiB, because people ask for round amounts.
    wanted = np.maximum(per_card / 11, 1) / _HOST_UNITS
    host_step = _HOST_UNITS * 2.0 ** np.round(np.log2(wanted))
    stranded = [_stranded(uses[single], needs, weight) for needs in host / host_step[:, None]]
    slot_worth = float(worth[fractional].max(initial=0))
    return Forecast(_by_cell(fill, slot_worth), memory_worth, _with_slopes(stranded), host_step)


def _by_cell(fill: Array, slot_worth: float) -> Array:
    """A card takes no more than its slots allow, and an idle one may yet be used in full."""
    most = np.arange(SLOT_STEPS + 1) * slot_worth
    layers: Array = np.minimum(fill, np.minimum(most, 1 - TIDINESS)[:, None, None])
    layers[1:, -1, -1] = 1
    layers[1:] += TIDINESS * np.linspace(0, 1, MEMORY_STEPS + 1)[:, None] ** 2
    return layers.ravel()


def _with_slopes(tables: list[Array]) -> Array:
    here = np.stack(tables).astype(np.float32)
    corners = np.zeros((*here.shape, 4), np.float32)
    corners[..., 0] = here
    corners[:, :, :-1, 1] = np.diff(here, axis=2)
    corners[:, :-1, :, 2:] = np.diff(corners[..., :2], axis=1)
    return corners.reshape(-1, 4)


def _steps_left(part: Array, steps: int) -> Array:
    left: Array = (np.maximum(0, 1 - part) * steps + EPSILON).astype(np.intp)
    return left


def _fill(rows: Array, columns: Array, worth: Array, weight: Array) -> Array:
    fill = np.zeros((MEMORY_STEPS + 1, CORE_STEPS + 1))
    if not len(rows):
        return fill
    rows, columns, chance, worth = _condensed(rows, columns, weight, worth)
    left = np.arange(CORE_STEPS + 1)[:, None] - columns
    fits, after = left >= 0, np.maximum(left, 0) - rows * (CORE_STEPS + 1)
    for row in range(rows[0], MEMORY_STEPS + 1):
        some = rows.searchsorted(row, "right")
        gain = fill.take(after[:, :some] + row * (CORE_STEPS + 1)) + worth[:some]
        gain *= fits[:, :some]
        order = gain.argsort(1)
        gain.sort(1)
        # The chance that the best of the draws gains at most as much as a given shape is the
        # chance that each draw gains no more or does not fit.
        misses = 1 - chance[:some].sum()
        at_most = (chance.take(order).cumsum(1) + misses) ** DRAWS
        at_most[:, 1:] -= at_most[:, :-1].copy()
        at_most[:, 0] -= misses**DRAWS
        # The first column stays 0, because a card without cores takes nobody.
        fill[row, 1:] = np.einsum("ij,ij->i", at_most, gain)[1:]
    return fill


def _stranded(uses: Array, needs: Array, weight: Array) -> Array:
    height, width = REACH * GPU_STEPS + 1, HOST_STEPS + 1
    if not needs.any():
        return np.zeros((height, width))
    rows = np.clip(np.rint(uses * GPU_STEPS), 1, GPU_STEPS).astype(np.intp)
    columns = np.minimum(np.rint(needs), width).astype(np.intp)
    rows, columns, chance, _ = _condensed(rows, columns, weight, uses)
    served = np.zeros((height, width + 1))
    np.add.at(served, (rows, columns), chance)
    served = served.cumsum(0).cumsum(1)
    served, small_enough = served[:, :-1], served[:, -1:]
    stuck = np.where(small_enough > 0, 1 - served / np.maximum(small_enough, EPSILON), 0) ** TRIES
    at_once = stuck * np.arange(height)[:, None] / GPU_STEPS
    going_on = (1 - stuck) / np.maximum(served, EPSILON)
    # A margin of zeros above and to the left stands for the shapes that do not fit.
    padded = np.zeros((GPU_STEPS + height, 2 * width))
    windows = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1)
    for row in range(1, height):
        later = np.einsum("i,ij->j", chance, windows[GPU_STEPS + row - rows, width - columns])
        padded[GPU_STEPS + row, width:] = at_once[row] + going_on[row] * later
    return padded[GPU_STEPS:, width:]


def _condensed(
    rows: Array, columns: Array, weight: Array, worth: Array
) -> tuple[Array, Array, Array, Array]:
    """One shape for each cell, by rising row, with its chance and its mean worth."""
    span = columns.max() + 1
    cells, which = np.unique(rows * span + columns, return_inverse=True)
    total = np.bincount(which, weight)
    worth, chance = np.bincount(which, weight * worth) / total, total / total.sum()
    if len(cells) > MOST_SHAPES:
        evenly = (np.arange(MOST_SHAPES) + 0.5) / MOST_SHAPES
        kept, hits = np.unique(chance.cumsum().searchsorted(evenly), return_counts=True)
        cells, worth, chance = cells[kept], worth[kept], hits / MOST_SHAPES
    return cells // span, cells % span, chance, worth
