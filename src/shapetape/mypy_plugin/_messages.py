"""mypy's own errors about tensors: said in our words where they are right, and dropped where they are not.

No hook is asked about a `return` or an assignment, so these are read as mypy reports them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from mypy import errorcodes
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.errors import ErrorInfo, Errors, ErrorWatcher
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import AssignmentStmt, Expression, MemberExpr, NameExpr, ReturnStmt
from mypy.subtypes import is_subtype
from mypy.types import Instance, TupleType, Type, get_proper_type

from shapetape._shapes import binding
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import assuming
from shapetape.mypy_plugin._demands import Demands, shape_or_star
from shapetape.mypy_plugin._equalities import known_equalities
from shapetape.mypy_plugin._guesses import is_guessed_global
from shapetape.mypy_plugin._leniency import is_false_alarm
from shapetape.mypy_plugin._signatures import said
from shapetape.mypy_plugin._site import SHAPE, Site
from shapetape.mypy_plugin._sizes import Lookup
from shapetape.mypy_plugin._statements import assignments_in, current_statements
from shapetape.mypy_plugin._tensors import RANKS, Described, class_name, describe, ignores_tape
from shapetape.mypy_plugin._widening import holds_parts, item_of, members_of


class Editor:
    """Reads each error before mypy records it."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._watcher: ErrorWatcher | None = None
        # The place and code of the last error that was dropped or reworded, whose notes must go too.
        self._edited: tuple[object, ...] = ()

    def attend(self, errors: Errors) -> None:
        """Start reading, after every watcher of mypy's own, with which it tries things out."""
        if self._watcher not in errors._watchers[:1]:
            self._watcher = ErrorWatcher(errors, filter_errors=self._is_dropped)
            errors._watchers.insert(0, self._watcher)

    def _is_dropped(self, file: str, error: ErrorInfo) -> bool:
        checker, place = checker_state.type_checker, (file, error.line, error.column, error.code)
        if error.severity != "error":
            return place == self._edited
        if not isinstance(checker, TypeChecker) or checker.tree.fullname.startswith("shapetape."):
            return False
        ignores = checker.errors.ignored_lines.get(file, {})
        if any(checker.errors.is_ignored_error(line, error, ignores) for line in error.origin_span):
            return False  # So that the user's `type: ignore` stays in use.
        site = Site(checker, checker.tree, self._lookup)
        words = site.guarded(lambda: _in_our_words(site, error), error.message)
        if words != error.message:
            self._edited = place
            error.message, error.code = words, SHAPE
        return not words


def _in_our_words(site: Site, error: ErrorInfo) -> str:
    """What to say in place of an error, which is nothing if it is false."""
    if error.code in (errorcodes.RETURN_VALUE, errorcodes.ASSIGNMENT):
        try:
            _compare_again(site, error)
        except ShapeError as mismatch:
            return str(mismatch)
        except Undecided:
            pass
        else:
            return ""
    return "" if is_false_alarm(site, error) else error.message


def _compare_again(site: Site, error: ErrorInfo) -> None:
    """Raise our own error for a value that mypy has refused, or return if nothing is wrong with it."""
    checker = site.checker
    for subject, declared, value in _promises(checker):
        if (value.line, value.column) == (error.line, error.column) and checker.has_type(value):
            if not holds_parts(declared):
                break
            given = checker.lookup_type(value)
            # The members of a union come from branches that have ended, each with its own equal sizes.
            facts = partial(known_equalities, replace(site, node=value), anywhere=len(members_of(given)) > 1)
            with assuming(cache(facts)):
                return _compare(site, subject, declared, given)
    raise Undecided


def _promises(checker: TypeChecker) -> Iterator[tuple[tuple[str, str], Type, Expression]]:
    """Each value that must be of a declared type, with the names of its operation and of itself."""
    function = checker.scope.current_function()
    for statement in current_statements(checker):
        if isinstance(statement, ReturnStmt) and statement.expr and function and not function.is_generator:
            yield (function.name, "the result"), checker.return_types[-1], statement.expr
        for target, value in assignments_in([statement]) if isinstance(statement, AssignmentStmt) else ():
            is_held = not is_guessed_global(checker, target)
            if value and isinstance(target, NameExpr | MemberExpr) and is_held and checker.has_type(target):
                yield ("assignment", target.name), checker.lookup_type(target), value


def _compare(site: Site, subject: tuple[str, str], declared: Type, given: Type) -> None:
    for member in map(get_proper_type, members_of(given)):
        if is_subtype(member, declared):
            continue
        options = [option for option in members_of(declared) if holds_parts(option)]
        if len(options) != 1:
            raise Undecided
        _compare_one(site, subject, options[0], member)


def _compare_one(site: Site, subject: tuple[str, str], declared: Type, given: Type) -> None:
    declared, given, (op, name) = get_proper_type(declared), get_proper_type(given), subject
    if isinstance(declared, TupleType) and isinstance(given, TupleType):
        if declared.length() != given.length() or class_name(declared.partial_fallback) != "builtins.tuple":
            raise Undecided
        for position, pair in enumerate(zip(declared.items, given.items)):
            _compare(site, (op, f"{name}[{position}]"), *pair)
    elif isinstance(declared, TupleType) and class_name(given) == "builtins.tuple":
        # Of a tensor of unknown rank, `chunk` gives any number of parts.
        for position, item in enumerate(declared.items):
            _compare(site, (op, f"{name}[{position}]"), item, item_of(site, given))
    elif not (isinstance(declared, Instance) and isinstance(given, Instance)):
        raise Undecided
    elif (
        declared.type.module_name == RANKS and (wanted := describe(declared)) and (tensor := describe(given))
    ):
        _compare_tensors(site, subject, wanted, tensor)
    elif declared.type.module_name in ("builtins", "typing") and given.type.has_base(declared.type.fullname):
        *keys, items = zip(declared.args, map_instance_to_supertype(given, declared.type).args)
        if not all(is_subtype(actual, formal) for formal, actual in keys):
            raise Undecided
        _compare(site, (op, f"each item of {name}"), *items)
    else:
        raise Undecided


def _compare_tensors(site: Site, subject: tuple[str, str], declared: Described, given: Described) -> None:
    op, name = subject
    shape = declared.starred or declared.shape
    if shape is None and given.shape is not None:
        raise Undecided
    if shape is not None:
        # A varying name is fixed for the length of a call by the arguments that have it, and else by nothing.
        function = site.checker.scope.current_function()
        fixed = getattr(function.type, "arg_types", []) if function and op != "assignment" else []
        demands = Demands(op, {}, [binding.DeclaredShape(name, shape, shape_or_star(given))], fixed)
        demands.verify()
        if demands.differ():
            raise Undecided
    if not (ignores_tape(declared) or is_subtype(given.tape, declared.tape)):
        raise ShapeError(f"{op}: {name} must have {said(declared.tape)}, but has {said(given.tape)}")
    if not is_subtype(given.kind, declared.kind):
        raise ShapeError(f"{op}: {name} must have {said(declared.kind)}, but has {said(given.kind)}")
