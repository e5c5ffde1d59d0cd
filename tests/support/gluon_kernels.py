"""A copy through two buffers in LDS, with waves that fill them and waves that empty them."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd.cdna5 import async_copy, mbarrier


@gluon.jit
def produce(source, tiles, full, empty, TILES: gl.constexpr):
    offsets = gl.arange(0, 512, gl.BlockedLayout([1], [32], [4], [0]))
    for n in range(TILES):
        mbarrier.wait(empty.index(n % 2), n // 2 & 1 ^ 1)
        async_copy.global_to_shared(tiles.index(n % 2), source + n * 512 + offsets)
        async_copy.mbarrier_arrive(full.index(n % 2))


@gluon.jit
def consume(target, tiles, full, empty, TILES: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    for n in range(TILES):
        mbarrier.wait(full.index(n % 2), n // 2 & 1)
        values = tiles.index(n % 2).load(layout)
        mbarrier.arrive(empty.index(n % 2))
        gl.store(target + n * 512 + gl.arange(0, 512, layout), values)


@gluon.jit
def pipeline(source, target, TILES: gl.constexpr):
    tiles = gl.allocate_shared_memory(gl.int32, [2, 512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for n in gl.static_range(2):
        mbarrier.init(full.index(n), count=128)
        mbarrier.init(empty.index(n), count=128)
    gl.warp_specialize(
        [(consume, (target, tiles, full, empty, TILES)), (produce, (source, tiles, full, empty, TILES))], [4]
    )
