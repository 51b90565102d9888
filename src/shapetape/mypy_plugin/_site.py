"""The place in a user's program that a hook was called for."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode
from mypy.nodes import Context, Expression
from mypy.types import CallableType, Instance, Type

from shapetape.mypy_plugin._sizes import Lookup, anything

_Answer = TypeVar("_Answer")
_Given = ParamSpec("_Given")

_FAULT = "shapetape's plugin failed here, please report it"

SHAPE = ErrorCode("shape", "Check the shapes, tapes and kinds of tensors", "shapetape")
UNKNOWN_SIZE = ErrorCode(
    "unknown-size", "Report where a tensor's size becomes unknown", "shapetape", default_enabled=False
)


def or_none(function: Callable[_Given, _Answer]) -> Callable[_Given, _Answer | None]:
    """For what runs before there is a site. After a fault in the plugin, mypy goes on with what it has."""

    def guarded(*arguments: _Given.args, **keywords: _Given.kwargs) -> _Answer | None:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            warnings.warn(f"{_FAULT}: {error!r}", stacklevel=1)
            return None

    return guarded


@dataclass(frozen=True)
class Site:
    """A call, an operator or an attribute, with the checker that is looking at it."""

    checker: TypeChecker
    node: Context
    lookup: Lookup

    def fail(self, message: str) -> None:
        """Report a shape error here."""
        self.checker.fail(message, self.node, code=SHAPE)

    def note_unknown(self, message: str) -> None:
        """Report that a size is lost here, if the user asked for that."""
        if self.checker.errors.is_error_code_enabled(UNKNOWN_SIZE):
            self.checker.fail(message, self.node, code=UNKNOWN_SIZE)

    def guarded(self, answer: Callable[[], _Answer], default: _Answer) -> _Answer:
        """A hook's answer. A fault in the plugin costs this one result, and not the user's whole check."""
        try:
            return answer()
        except Exception as error:
            self.checker.note(f"{_FAULT}: {error!r}", self.node)
            return default

    def instance(self, fullname: str) -> Instance:
        """The type of an instance of a class, with nothing known of its type arguments."""
        info = self.lookup(fullname)
        return Instance(info, [anything() for _ in info.type_vars])

    def infer(self, expression: Expression) -> Type:
        """The type of an expression. mypy reports its errors when it gets there itself."""
        with self.checker.msg.filter_errors(filter_revealed_type=True):
            return self.checker.expr_checker.accept(expression)

    def type_of(self, expression: Expression) -> Type:
        """The type of a part of an expression that was just inferred."""
        if self.checker.has_type(expression):
            return self.checker.lookup_type(expression)
        return self.infer(expression)

    def expected_types(self) -> Iterator[Type]:
        """What the result is likely to be held against: its context, and its function's annotation."""
        if context := self.checker.type_context[-1]:
            yield context
        function = self.checker.scope.current_function()
        if function and isinstance(function.type, CallableType):
            yield function.type.ret_type

    def quietly(self, action: Callable[[], Type]) -> tuple[Type, str | None]:
        """The result of a check that is no part of the program's text, and its first error."""
        self.checker.type_context.append(None)
        try:
            with self.checker.msg.filter_errors(save_filtered_errors=True) as watcher:
                result = action()
        finally:
            self.checker.type_context.pop()
        errors = (e for e in watcher.filtered_errors() if e.severity == "error" and e.code != UNKNOWN_SIZE)
        return result, next((error.message for error in errors), None)
