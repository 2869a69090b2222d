"""How each kernel of plain.cu is called."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxcuda_ext as jx

SOURCE = Path(__file__).with_name("plain.cu")
_BLOCK = 256
_TABLE_ROWS = 50_000


class Case(NamedTuple):
    inputs: tuple[int, ...]  # the elements of each
    output: int
    numbers: tuple[float, ...]
    grid: int | tuple[int, int] | None = None  # by default, a thread for each element of the output
    block: int | tuple[int, int] = _BLOCK
    starts_with_ids: bool = False

    def arrays(self) -> list[jax.Array]:
        random = np.random.default_rng(0)
        arrays = [2 * random.random(n, np.float32) - 1 for n in self.inputs]
        if self.starts_with_ids:
            arrays[0] = random.integers(_TABLE_ROWS, size=self.inputs[0], dtype=np.int32)
        return jax.device_put(arrays)

    def call(self, kernel: jx.Kernel, *arrays: jax.Array, fill: float | None = None) -> jax.Array:
        grid = self.grid or jx.cdiv(self.output, _BLOCK)
        out = jx.Out(self.output, np.float32, fill=fill)
        return kernel(*arrays, out, *self.numbers, grid=grid, block=self.block)


_IMAGES, _TOKENS, _SQUARE = 64 * 64 * 56 * 56, 8192 * 2048, 2048 * 2048
_STEPS = 16 * 1024 * 1024
CASES = {
    "conv1d": Case((1024 * 16384, 7), 1024 * 16378, (1024, 16384, 7)),
    "conv2d": Case((16 * 32 * 56 * 56, 64 * 32 * 3 * 3), 16 * 64 * 56 * 56, (16, 32, 64, 56, 3, 1)),
    "depthwise": Case((_IMAGES, 64 * 5 * 5), 64 * 64 * 52 * 52, (64, 64, 56, 5)),
    "max_pool": Case((2048 * 112 * 112,), 2048 * 55 * 55, (2048, 112, 3, 2)),
    "mean_pool3d": Case((128 * 64 * 64 * 64,), 128 * 32 * 32 * 32, (128, 64, 2)),
    "channels_last": Case((_IMAGES,), _IMAGES, (64, 64, 56, 56)),
    "split_heads": Case((_TOKENS,), _TOKENS, (8, 1024, 16, 128)),
    "upsample": Case((2048 * 56 * 56,), 2048 * 112 * 112, (2048, 56, 2)),
    "rms_norm": Case((_TOKENS, 2048), _TOKENS, (2048, 1e-5), grid=8192),
    "softmax": Case((_TOKENS,), _TOKENS, (2048,), grid=8192),
    "batch_norm": Case((_IMAGES, 64, 64), _IMAGES, (_IMAGES, 64, 56 * 56)),
    "channel_norm": Case((_IMAGES,), _IMAGES, (64, 64, 56 * 56), grid=784),
    "laplace2d": Case((4000 * 4000,), 4000 * 4000, (4000, 4000)),
    "periodic3d": Case((240**3,), 240**3, (240, 2)),
    "recurrence": Case((_STEPS, _STEPS), _STEPS, (16, 1024, 1024), grid=64),
    "row_cumsum": Case((_STEPS,), _STEPS, (16384, 1024), grid=64),
    "embed": Case((16384, _TABLE_ROWS * 768), 16384 * 768, (16384, 768), starts_with_ids=True),
    "embed_bags": Case(
        (16384 * 20, _TABLE_ROWS * 96), 16384 * 96, (16384, 20, 96), starts_with_ids=True
    ),
    "matmul": Case((_SQUARE, _SQUARE), _SQUARE, (2048,) * 3, (128, 128), (16, 16)),
    "tiled_matmul": Case((_SQUARE, _SQUARE), _SQUARE, (2048,) * 3, (128, 128), (16, 16)),
    "small_matmuls": Case((65536 * 144,) * 2, 65536 * 144, (65536, 12)),
    "add": Case((_TOKENS, _TOKENS), _TOKENS, (_TOKENS,), grid=2048),
}
