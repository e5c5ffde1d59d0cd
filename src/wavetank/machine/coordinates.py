"""Turns the indices of work-items, workgroups and clusters into the coordinates that users know them by."""

from wavetank.devices import Shape
from wavetank.machine.geometry import Geometry


def unravel(index: int, shape: Shape) -> Shape:
    """x varies fastest."""
    width, height, _ = shape
    return index % width, index // width % height, index // (width * height)


def workgroup_id(geometry: Geometry, cluster: int, workgroup: int) -> Shape:
    """HIP's blockIdx, from a cluster's index in the grid and a workgroup's index in that cluster."""
    shape = geometry.layout.cluster
    axes = zip(unravel(cluster, geometry.grid), shape, unravel(workgroup, shape), strict=True)
    x, y, z = (outer * size + inner for outer, size, inner in axes)
    return x, y, z
