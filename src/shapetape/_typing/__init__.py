"""The spellings that a type checker sees differently with our mypy plugin and without it."""

from shapetape._shapes.arithmetic import Add, Div, Max, Min, Mul, Size, Sub
from shapetape._shapes.reveal import reveal_shape

PUBLIC = ("Add", "Div", "Max", "Min", "Mul", "Size", "Sub", "reveal_shape")
__all__ = ["Add", "Div", "Max", "Min", "Mul", "Size", "Sub", "reveal_shape"]
