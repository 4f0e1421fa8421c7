"""The products of a plan on the simulator, with tables that the host has made."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pytest_cutlass.families.voxel.problem import VoxelConv
from pytest_cutlass.families.voxel.sets import ABSENT
from pytest_cutlass.families.voxel.tables import grid_tables, tile_tables
from pytest_cutlass.ops.voxel import abi
from pytest_cutlass.ops.voxel.direction import Direction

_BLOCKS = 2  # so that few tiles make several rounds
_OPERANDS = "features", "weights", "output"


@dataclass
class Simulated(Direction):
    inputs: NDArray[np.intp]
    """[outputs, taps]: rows, or `ABSENT`."""
    run: Callable[[abi.Call, dict[str, Tensor]], None]
    """Given a call and the bytes of all that it points to."""
    tables: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: VoxelConv, run: Callable[[abi.Call, dict[str, Tensor]], None]) -> Self:
        topology = abi.Topology(kernel_size=problem.kernel_size, stride=problem.stride)
        forth = cls(topology, problem.geometry.inputs, run)
        for side, coords in zip(("source", "target"), problem.geometry, strict=False):
            grid, tables = getattr(topology, side), grid_tables(coords)
            grid.voxels, grid.slot_count = len(coords), len(tables["slots"])
            grid.leaves = len(tables["words"]) // abi.LEAF_WORDS
            forth._point(grid, side, tables)
        return forth

    @cached_property
    def tiles(self) -> abi.Tiles:
        tiles = abi.Tiles(blocks=_BLOCKS)
        self._point(tiles, "plan", tile_tables(self.inputs, _BLOCKS))
        return tiles

    def launch(self, call: abi.Call, operands: Sequence[Tensor]) -> None:
        buffers = self.tables | dict(zip(_OPERANDS, operands, strict=True))
        self.run(call, {name: it.view(-1).view(torch.uint8) for name, it in buffers.items()})

    def transposed(self) -> "Simulated":
        outputs, taps = np.nonzero(self.inputs != ABSENT)
        inputs = np.full((self.topology.source.voxels, self.inputs.shape[1]), ABSENT)
        inputs[self.inputs[outputs, taps], -1 - taps] = outputs
        return Simulated(self.topology.transposed, inputs, self.run, dict(self.tables))

    def _point(
        self, structure: ctypes.Structure, owner: str, tables: Mapping[str, NDArray[np.int32]]
    ) -> None:
        for name, table in tables.items():
            self.tables[f"the {owner}'s {name}"] = tensor = torch.tensor(table)  # aligned
            setattr(structure, name, tensor.data_ptr())
