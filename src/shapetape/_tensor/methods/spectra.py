"""The short-time Fourier transform."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.dispatch import on_one_tape
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._primitives import arithmetic, layout, linear_algebra
from shapetape._shapes import rules
from shapetape._tensor.methods.resizing import PadMode, padded, take_at
from shapetape._tensor.operands import real, unify
from shapetape._tensor.results import named

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


class SpectrumMethods(Value):
    """Spectra, as (real, imaginary) pairs along a last axis."""

    __slots__ = ()

    def stft(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Tensor | None = None,
        center: bool = True,
        pad_mode: PadMode = "reflect",
        normalized: bool = False,
        onesided: bool = True,
    ) -> Tensor:
        """The spectra of frames of the signals along the last axis: `(..., frequencies, frames, 2)`.

        Frames start `hop_length` apart, by default a quarter of `n_fft`. The window, by default `win_length`
        ones, stands in the middle of each. `center` pads both ends by half a frame, and `normalized` divides
        by `sqrt(n_fft)`. Gradients reach the signal and the window.

        >>> st.ones(2, 64).stft(16).shape
        (2, 9, 17, 2)
        """
        signal: Any = real("stft", self)
        weights: Any = None if window is None else real("stft", window)
        axes = resolve(
            rules.stft, signal, n_fft, hop_length, win_length, weights, bool(center), bool(onesided)
        )
        size, (frequencies, frames) = int(n_fft), axes.plain[-3:-1]
        if weights is not None:
            signal, weights = unify("stft", on_one_tape("stft", signal, weights))
        elif win_length is not None:
            weights = layout.full_like(signal, 1, (int(win_length),))
        if center:
            signal = padded("stft", signal, (size // 2, size // 2), pad_mode, 0)
        starts = np.arange(frames) * int(hop_length or max(size // 4, 1))
        framed = take_at(signal, starts[:, None] + np.arange(size), self._axes.rank - 1)
        if weights is not None:
            margin = (size - weights.shape[0]) // 2
            framed = arithmetic.mul(
                framed, layout.unslice(weights, shape=(size,), starts=(margin,), steps=(1,))
            )
        if normalized:
            framed = arithmetic.mul(framed, 1 / math.sqrt(size))
        shape, rank = framed._axes.plain, axes.rank
        reals = layout.reshape(framed, shape=(*shape, 1))
        pairs = layout.unslice(reals, shape=(*shape, 2), starts=(0,) * rank, steps=(1,) * rank)
        spectra = layout.narrow(linear_algebra.fourier(pairs, inverse=False), rank - 2, 0, frequencies)
        return named(layout.move_axis(spectra, rank - 2, rank - 3), axes)
