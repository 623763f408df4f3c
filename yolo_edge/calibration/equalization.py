"""Choosing each group's grid, together with the gains that let its channels share that grid evenly.

A gain multiplies a filter, and divides the weights that read it, so it changes no result and adds nothing to the graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from yolo_edge.calibration.channels import FIXED, Gains
from yolo_edge.calibration.histograms import BIN_COUNT, BINS_PER_OCTAVE, MAGNITUDES
from yolo_edge.calibration.placement import Group, can_shift
from yolo_edge.calibration.scales import Grid, grid_up_to
from yolo_edge.calibration.statistics import Statistics
from yolo_edge.export.passes import editing as edit

_GAIN_BINS = np.array(sorted(range(-3 * BINS_PER_OCTAVE, 2 * BINS_PER_OCTAVE + 1), key=abs))  # so a tie keeps 1
_GAINS = 2 ** (_GAIN_BINS / BINS_PER_OCTAVE)
_SEARCHED_BINS = 5 * BINS_PER_OCTAVE  # below a group's peak
_CLIPPING = (MAGNITUDES[:, None] - MAGNITUDES).clip(0).astype(np.float32) ** 2  # [magnitude, limit]
_CLIPPING_WEIGHT = 2  # unlike rounding, it errs alike at neighbouring positions, which adds up where they are read
_SWEEPS = 2


class Equalized(NamedTuple):
    gains: np.ndarray  # by their numbers
    grids: dict[Group, Grid]
    errors: dict[Group, float]


class _GroupErrors:
    """What a group's rounding and clipping cost, for each gain that its channels have."""

    def __init__(self, group: Group, statistics: Statistics, gains: Gains) -> None:
        histograms = [statistics.histograms[source] for source in group.sources]
        self.numbers, rows = np.unique(np.concatenate([gains.of[s] for s in group.sources]), return_inverse=True)
        importance = np.zeros((len(self.numbers), BIN_COUNT), np.float32)
        np.add.at(importance, rows, np.concatenate([histogram.importance() for histogram in histograms]))
        self._importance, self._clipping = importance.sum(axis=1), _CLIPPING_WEIGHT * importance @ _CLIPPING
        is_fixed = (self.numbers == FIXED).all()  # a gain would move the lowest value
        self._lowest = min(own.lowest for own in histograms) if is_fixed and can_shift(group) else None
        used = np.flatnonzero(importance.any(axis=0))
        peak = min(int(used[-1]) + 1, BIN_COUNT - 1) if len(used) else int(MAGNITUDES.searchsorted(1))
        self._limits = range(peak, max(peak - _SEARCHED_BINS, -1), -1)

    def grid(self, limit: int) -> Grid:
        return grid_up_to(MAGNITUDES[limit], self._lowest)

    def best_limit(self, other_errors: np.ndarray) -> int:
        """The bin of the grid's end, given that each channel then takes its best gain."""
        return min(self._limits, key=lambda limit: (other_errors + self.at(limit)).min(axis=1).sum())

    def at(self, limit: int) -> np.ndarray:
        """[numbers, _GAINS]"""
        rounding = np.outer(self._importance, (self.grid(limit).scale / _GAINS) ** 2 / 12)
        return rounding + self._clipping[:, (limit - _GAIN_BINS).clip(0, BIN_COUNT - 1)]


def equalize(groups: Sequence[Group], statistics: Statistics, gains: Gains) -> Equalized:
    """A residual chain's gains reach several groups, so each group in turn chooses given the others' choices."""
    totals = np.zeros((gains.total, len(_GAINS)))
    totals[FIXED, 1:] = np.inf
    tables = {group: _GroupErrors(group, statistics, gains) for group in groups}
    limits: dict[Group, int] = {}
    for _ in range(_SWEEPS):
        for group, table in tables.items():
            others = totals[table.numbers] - (table.at(limits[group]) if group in limits else 0)
            limits[group] = table.best_limit(others)
            totals[table.numbers] = others + table.at(limits[group])
    chosen = totals.argmin(axis=1)
    errors = {
        group: float(np.take_along_axis(table.at(limits[group]), chosen[table.numbers, None], 1).sum())
        for group, table in tables.items()
    }
    return Equalized(_GAINS[chosen], {group: tables[group].grid(limits[group]) for group in groups}, errors)


def apply_gains(graph: ir.Graph, statistics: Statistics, gains: Gains, factors: np.ndarray) -> None:
    """To the weights, and to what was seen of their inputs and results."""
    for conv, seen in statistics.convs.items():
        weights = edit.convolution_weights(conv)
        assert weights is not None
        (kernel, bias), own, read = weights, factors[gains.of[conv.outputs[0]]], factors[gains.of[edit.operand(conv)]]
        by_group = read.reshape(-1, kernel.shape[1])
        ratios = own[:, None] / by_group.repeat(len(own) // len(by_group), axis=0)
        edit.set_weights(graph, conv, kernel * ratios[..., None, None], bias * own)
        seen.rescale(read, own)
