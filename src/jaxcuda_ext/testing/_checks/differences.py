"""Holds a derivative to finite differences.

A trial moves the input along a random direction, and takes a weighted sum of the outputs. The slope
of that sum must match what the derivative claims, within the error of the differences. That error
is estimated for each output, and outputs with a large one, as at a kink, get a small weight.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcuda_ext.testing._checks.subject import Arrays, placed_like
from jaxcuda_ext.testing._checks.verdicts import MismatchError

Values = np.ndarray[Any, Any]
# From the weights and the direction, to terms whose sum is the claimed slope.
Claim = Callable[[Sequence[Values], Values], Values]

# As shares of the input's size. Powers of two can be added to it with little or no rounding.
_STEPS = tuple(2.0**-n for n in range(2, 18, 3))
_TRIALS = 3  # A majority decides, since an estimate of the error can be too small by chance.
_SAFETY = {1: 1.5, 2: 4.0}  # times the estimated error, for each way of adding errors up
_LEAST_RTOL = 2e-3  # A right derivative may use TF32, or approximate functions.
_ROUGHEST = 0.4  # An error of more than this share of the slope leaves nothing to compare.
_STEEPEST = 3.0  # how many times the measured slope a claim may be, if small steps are not possible


@dataclass(frozen=True)
class SampledSlope:
    """Of each element of one output."""

    value: Values
    error: Values  # not finite where the slope is unknown
    is_usable: Values


@dataclass(frozen=True)
class Trial:
    claimed: float
    measured: float
    allowed: float
    is_telling: bool  # whether a plainly wrong claim would have failed

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.measured)

    @property
    def fails(self) -> bool:
        return not self.gap <= self.allowed


class Differences:
    def __init__(
        self, f: Callable[[jax.Array], Arrays], x: jax.Array, outputs: Arrays, rtol: float | None
    ) -> None:
        self._f, self._x, self._outputs, self._rtol = f, x, outputs, rtol or 0.0
        self._steps = [step for step in _STEPS if step >= 4 * _epsilon(x)]

    def confirm(self, claim: Claim, name: str) -> bool:
        """Raises MismatchError if the claim is wrong. False if the differences cannot tell."""
        with np.errstate(all="ignore"):
            if (step := self._best_step) is None or not self._directions[0].any():
                return False
            trials = [self._trial(claim, direction, step) for direction in self._directions]
            failed = [v for v, trial in zip(self._directions, trials, strict=True) if trial.fails]
            if len(failed) <= _TRIALS // 2:
                return sum(trial.is_telling for trial in trials) > _TRIALS // 2
            direction = self._narrowed(claim, failed[0], step)
            found = self._trial(claim, direction, step)
            # A staircase, as from rounding, has one slope from afar and another from close by.
            closer = (self._trial(claim, direction, each) for each in self._steps if each < step)
            if any(not each.fails and 4 * each.allowed < found.gap for each in closer):
                return False
        first, last = np.argwhere(direction != 0)[[0, -1]].tolist()
        place = f"first at {first}" if first == last else f"between {first} and {last}"
        raise MismatchError(
            f"The derivative for {name} differs from finite differences, {place}: a weighted sum "
            f"of the results has a slope of {found.claimed:.4g} against {found.measured:.4g} ± "
            f"{found.allowed:.2g}. If it is meant to, as with stop_gradient, give check_op a "
            "reference that JAX can differentiate."
        )

    @functools.cached_property
    def _directions(self) -> list[Values]:
        x, random = widened(self._x), np.random.default_rng(0)
        sizes = np.where(np.isfinite(x), abs(x), 0)
        # Values near zero move as far as the smaller ones among the rest. A mask of huge values
        # must not set that distance.
        least = min(np.quantile(sizes[sizes > 0], 0.25), 1.0) if sizes.any() else 1.0
        scale = np.isfinite(x) * 2 ** np.floor(np.log2(np.maximum(sizes, least)))
        return [scale * _signs(x, random) for _ in range(_TRIALS)]

    @functools.cached_property
    def _best_step(self) -> float | None:
        """The step at which the typical output has the smallest relative error."""
        scores = {}
        for step in self._steps:
            slopes = self._slopes(self._directions[0], step)
            errors = np.concatenate([np.ravel(each.error / abs(each.value)) for each in slopes])
            if any(np.isfinite(each.error).any() for each in slopes):
                scores[step] = np.log(np.fmin(errors, 1) + 1e-30).mean()
        return min(scores, key=scores.__getitem__, default=None)

    def _slopes(self, direction: Values, step: float) -> list[SampledSlope]:
        points = [self._at(direction * step * share) for share in (-1, -0.5, 0.5, 1)]
        slopes = []
        for y, far_left, left, right, far_right in zip(self._outputs, *points, strict=True):
            middle = widened(y)
            near, far = (right - left) / step, (far_right - far_left) / (2 * step)
            # This is zero for a smooth function, and shows a kink even at the point itself.
            kink = (4 * (left + right) - (far_left + far_right) - 6 * middle) / step
            bend = abs(near - far) + abs(kink) / 2
            rounding = _epsilon(y) * (np.maximum(abs(left), abs(right)) + _typical(middle)) / step
            # Across a jump, or a turn much shorter than the step, the true slope may be anything.
            is_usable = np.isfinite(bend) & (bend <= _ROUGHEST * abs(near) + 4 * rounding)
            slopes.append(SampledSlope(near, bend + rounding, is_usable))
        return slopes

    def _at(self, offset: Values) -> list[Values]:
        # A step may leave the range of values that the function accepts.
        with contextlib.suppress(Exception):
            return list(map(widened, self._f(placed_like(self._x, widened(self._x) + offset))))
        return [np.full(y.shape, np.nan) for y in self._outputs]

    def _trial(self, claim: Claim, direction: Values, step: float) -> Trial:
        """The more revealing of two sums.

        With random signs the errors of the differences cancel, so a few wrong elements stand out.
        With the signs of the slopes, a small error in every element adds up.
        """
        slopes, random = self._slopes(direction, step), np.random.default_rng(1)
        scattered = [_signs(y, random) for y in self._outputs]
        aligned = [np.nan_to_num(np.sign(np.conj(slope.value))) for slope in slopes]
        trials = [
            self._sum(claim, direction, step, slopes, self._weights(slopes, signs), order)
            for signs, order in ((scattered, 2), (aligned, 1))
        ]
        return max(trials, key=lambda trial: (trial.fails, trial.is_telling))

    def _sum(
        self,
        claim: Claim,
        direction: Values,
        step: float,
        slopes: list[SampledSlope],
        weights: list[Values],
        order: int,  # of the norm by which errors add up
    ) -> Trial:
        pairs = list(zip(weights, slopes, strict=True))
        measured = np.concatenate([(w * slope.value)[w != 0] for w, slope in pairs])
        errors = np.concatenate([(w * slope.error)[w != 0] for w, slope in pairs])
        claimed = claim(weights, direction)
        finite = claimed[np.isfinite(claimed)]
        if not all(np.isfinite(slope.error).all() for slope in slopes):
            claimed = finite  # Where the function has no slope, a right derivative may be NaN.
        size = max(_norm(measured, order), _norm(finite, 2))
        rtol = max(self._rtol, _LEAST_RTOL, *map(_epsilon, self._outputs))
        rtol += _epsilon(self._x) / step / 2
        allowed = _SAFETY[order] * _norm(errors, order) + rtol * size
        # A narrow type has no small steps. If the function turns or is rounded away within one, it
        # looks flat, and no estimate of the error shows that. A right derivative may overflow, too.
        is_narrow = jnp.finfo(self._x.dtype).bits < 32
        if is_narrow and not _norm(claimed, 2) <= _STEEPEST * _norm(measured, 2):
            return Trial(0, 0, np.inf, is_telling=False)
        # A slope of zero that is claimed to be zero has no size to compare with, and is right.
        is_telling = measured.size > 0 and (allowed <= _ROUGHEST * size or not size)
        return Trial(claimed.sum().real, measured.sum().real, allowed, is_telling)

    def _weights(self, slopes: list[SampledSlope], signs: list[Values]) -> list[Values]:
        trust = [np.where(s.is_usable, 1 / (s.error + (_typical(s.error) or 1)), 0) for s in slopes]
        most = max(each.max(initial=0) for each in trust) or 1
        return [
            widened(np.asarray(sign * each / most).astype(y.dtype))
            for y, sign, each in zip(self._outputs, signs, trust, strict=True)
        ]

    def _narrowed(self, claim: Claim, direction: Values, step: float) -> Values:
        """Halves the part of the input that moves, for as long as one half still fails."""
        positions = np.arange(direction.size).reshape(direction.shape)
        while len(moving := np.flatnonzero(direction)) > 1:
            is_early = positions < moving[len(moving) // 2]
            halves = direction * is_early, direction * ~is_early
            failing = next((half for half in halves if self._trial(claim, half, step).fails), None)
            if failing is None:
                break
            direction = failing
        return direction


def widened(array: Any) -> Values:
    return np.asarray(array).astype(np.complex128 if _is_complex(array) else np.float64)


def random_like(array: Any, random: np.random.Generator) -> Values:
    return np.asarray(_signs(array, random) * random.uniform(0.5, 1, array.shape))


def _signs(array: Any, random: np.random.Generator) -> Values:
    return np.asarray(
        random.choice([1, -1, 1j, -1j] if _is_complex(array) else [1, -1], array.shape)
    )


def _is_complex(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.complexfloating))


def _epsilon(array: jax.Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def _typical(values: Values) -> float:
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def _norm(values: Values, order: int) -> float:
    return float(np.linalg.norm(np.ravel(values), order))
