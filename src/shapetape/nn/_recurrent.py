"""Recurrent layers, with PyTorch's gate order. Each layer and direction is one `scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple

from numpy.typing import DTypeLike

from shapetape._core.dispatch import on_one_tape
from shapetape._core.precision import default_dtype
from shapetape._core.resolve import consult
from shapetape._shapes import ShapeError, layers, rules
from shapetape._tensor import Tensor, Tensor1D, Tensor2D, concat, stack, zeros
from shapetape._tensor.functional.layers import probability
from shapetape._tensor.methods.products import linear
from shapetape._tensor.operands import real
from shapetape._transforms.loops import scan_of_pure
from shapetape._typing import Size
from shapetape._typing.calls import In, Out, Settings
from shapetape.nn._dropout import dropout
from shapetape.nn._initial import optional, scaled
from shapetape.nn._module import Module

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Cell(NamedTuple):
    gates: int
    states: int
    # (the projected input, the projected hidden state, *the old state) -> the new state, hidden first.
    advance: Callable[..., tuple[Any, ...]]


def _advance_lstm(from_input: Any, from_hidden: Any, _: Any, memory: Any) -> tuple[Any, Any]:
    admit, keep, candidate, emit = (from_input + from_hidden).chunk(4, -1)
    memory = keep.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _advance_gru(from_input: Any, from_hidden: Any, hidden: Any) -> tuple[Any]:
    new, old = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return (candidate + keep * (hidden - candidate),)


_RNN = _Cell(1, 1, lambda from_input, from_hidden, _: ((from_input + from_hidden).tanh(),))
_GRU = _Cell(3, 1, _advance_gru)
_LSTM = _Cell(4, 2, _advance_lstm)


class _Gated(Module):
    _CELL: ClassVar[_Cell]

    def __init__(self, input_size: int, hidden_size: int) -> None:
        self.input_size = rules.checked_size(type(self).__name__, input_size, "input_size")
        self.hidden_size: Any = rules.checked_size(type(self).__name__, hidden_size, "hidden_size", 1)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"

    def _add_weights(self, suffix: str, inputs: int, bias: bool) -> None:
        if isinstance(bias, str):  # PyTorch's RNN takes its nonlinearity in this position.
            raise TypeError(f"{type(self).__name__}: bias is True or False, not {bias!r}; there is only tanh")
        hidden, rows = self.hidden_size, self._CELL.gates * self.hidden_size
        for name, columns in zip(_NAMES[:2], (inputs, hidden)):
            setattr(self, name + suffix, scaled((rows, columns), hidden))
        for name in _NAMES[2:]:
            setattr(self, name + suffix, optional(bias, lambda: scaled((rows,), hidden)))

    def _given_states(self, op: str, hx: Any) -> tuple[Any, ...]:
        if hx is None or self._CELL.states == 1:
            return () if hx is None else (real(op, hx),)
        if not isinstance(hx, (tuple, list)) or len(hx) != 2:
            raise TypeError(f"{op}: the state is a pair (h, c), not {type(hx).__name__}")
        return real(op, hx[0]), real(op, hx[1])

    def _started(self, op: str, x: Any, given: Sequence[Any], shape: tuple[Any, ...]) -> list[Any]:
        """The input and the first state, on one tape."""
        states = given or [zeros(shape, dtype=x.dtype, device=x.device)] * self._CELL.states
        return on_one_tape(op, x, *states)


class _OneStep(_Gated, Generic[In, Out]):
    weight_ih: Tensor2D[Any, In]
    weight_hh: Tensor2D[Any, Out]
    bias_ih: Tensor1D[Any]
    bias_hh: Tensor1D[Any]

    def __init__(
        self,
        input_size: Size[In],
        hidden_size: Size[Out],
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size)
        with default_dtype(dtype):
            self._add_weights("", input_size, bias)

    def _step(self, x: Tensor, hx: Any) -> Any:
        op = type(self).__name__
        given = self._given_states(op, hx)
        shape = consult(layers.recurrent_cell, op, real(op, x), given, self.input_size, self.hidden_size)
        x, *state = self._started(op, x, given, shape)
        from_input = linear(x, self.weight_ih, self.bias_ih)
        return self._CELL.advance(from_input, linear(state[0], self.weight_hh, self.bias_hh), *state)


class _Layers(_Gated, Generic[In, Out, Settings]):
    weight_ih_l0: Tensor2D[Any, In]
    weight_hh_l0: Tensor2D[Any, Out]
    bias_ih_l0: Tensor1D[Any]
    bias_hh_l0: Tensor1D[Any]

    def __init__(
        self,
        input_size: Size[In],
        hidden_size: Size[Out],
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.num_layers: Any = rules.checked_size(type(self).__name__, num_layers, "num_layers", 1)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = probability(type(self).__name__, dropout)
        with default_dtype(dtype):
            for depth in range(num_layers):
                inputs = len(self._directions()) * hidden_size if depth else input_size
                for direction in self._directions():
                    self._add_weights(f"_l{depth}{direction}", inputs, bias)

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def _run(self, x: Any, hx: Any) -> tuple[Any, Any]:
        op = type(self).__name__
        given = self._given_states(op, hx)
        settings = (self.input_size, self.hidden_size, self.num_layers, self.batch_first, self.bidirectional)
        _, shape = consult(layers.recurrent, op, real(op, x), given, *settings)
        time = 1 if self.batch_first and x.ndim == 3 else 0
        if not x.shape[time]:
            raise ShapeError(f"{op}: the sequence is empty: {rules.format_shape(x.shape)}")
        x, *initial = self._started(op, x, given, shape)
        final: list[Any] = []
        for depth in range(self.num_layers):
            x = dropout(self, x, self.dropout) if depth else x
            outputs = []
            for direction in self._directions():
                first = tuple(state[len(final)] for state in initial)
                output, last = self._sweep(x, first, f"_l{depth}{direction}", time, bool(direction))
                outputs.append(output)
                final.append(last)
            x = concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        return x, tuple(stack(list(states)) for states in zip(*final))

    def _sweep(self, x: Any, state: tuple[Any, ...], suffix: str, time: int, back: bool) -> tuple[Any, Any]:
        weight_ih, weight_hh, bias_ih, bias_hh = (getattr(self, name + suffix) for name in _NAMES)

        def advance(state: tuple[Any, ...], from_input: Any) -> tuple[tuple[Any, ...], Any, Any]:
            from_hidden = linear(state[0], weight_hh, bias_hh)
            state = self._CELL.advance(from_input, from_hidden, *state)
            return state, state[0], from_hidden

        # Time leads before the product, so that each step's slice is in one piece.
        time_steps = linear(x.transpose(0, 1) if time else x, weight_ih, bias_ih)
        state, outputs = scan_of_pure(advance, state, time_steps, back)
        return outputs.transpose(0, 1) if time else outputs, state


class RNN(_Layers[In, Out, Settings], Generic[In, Out, Settings]):
    """The plain recurrence `tanh(W x + U h + b)`, with the shapes of `GRU`."""

    _CELL = _RNN

    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output, (hidden,) = self._run(input, hx)
        return output, hidden


class GRU(RNN[In, Out, Settings], Generic[In, Out, Settings]):
    """Gated recurrent units over `(length, batch, In)`, or `(batch, length, In)` with `batch_first`.

    Returns the last layer's output at every step, and the final state `(layers * directions, batch, Out)`.
    """

    _CELL = _GRU


class LSTM(_Layers[In, Out, Settings], Generic[In, Out, Settings]):
    """Long short-term memory, with the shapes of `GRU`. The state is a pair `(h, c)`.

    To carry it into the next training step, `detach()` both.

    >>> output, (h, c) = nn.LSTM(3, 8, batch_first=True)(st.ones(2, 5, 3))
    >>> output.shape, h.shape
    ((2, 5, 8), (1, 2, 8))
    """

    _CELL = _LSTM

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        return self._run(input, hx)


class GRUCell(_OneStep[In, Out], Generic[In, Out]):
    """One step of a `GRU`, from `(batch, In)` and a state `(batch, Out)` to the next state."""

    _CELL = _GRU

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        hidden: Tensor = self._step(input, hx)[0]
        return hidden


class LSTMCell(_OneStep[In, Out], Generic[In, Out]):
    """One step of an `LSTM`, from `(batch, In)` and a state `(h, c)` to the next state."""

    _CELL = _LSTM

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        state: tuple[Tensor, Tensor] = self._step(input, hx)
        return state
