"""The overloads of an operation, found by running its rule on symbolic shapes."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import Shape, replaced
from shapetape._shapes.table.outcomes import call, outcome, parameter_names
from shapetape._shapes.table.rows import Operand, Rule

from .operations import Operation, Parameter
from .probing import most_general
from .spelling import FREE_SIZES, HIGHEST_RANK, result_text, symbol, tensor_text

_RANKS = range(HIGHEST_RANK + 1)
_FIXED_KINDS = {"real": "_Real", "integer": "_Integer", "boolean": "_Boolean"}
_MAX_OPERANDS = 3
_BY_NAME = ("_Name", "_OnlyUnknown")


@dataclass(frozen=True)
class Choice:
    """One way to type some parameters, and the values that they then have."""

    types: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    required: frozenset[str] = frozenset()

    def __or__(self, other: "Choice") -> "Choice":
        return Choice(
            {**self.types, **other.types}, {**self.values, **other.values}, self.required | other.required
        )


@dataclass(frozen=True)
class Deriver:
    """Derives signatures. `own` names the sizes of the receiver: a tensor's axes, or a layer's parameters."""

    operation: Operation
    own: tuple[str, ...] | None = None
    size_alias: str = "_Size"

    def signatures(self) -> list[str]:
        """The overloads, the most telling first."""
        operands = self._operands()
        if self.operation.row is None:
            return [self._fallback(Choice())]
        if not operands and not self._is_tensor_method:
            return [*self._with_shapes([], [()]), self._fallback(Choice())]
        if not operands:
            shapes = [tuple(map(symbol, self.own or ()))]
            return [*self._with_shapes([], shapes), *self._by_name(), self._fallback(Choice())]
        plain = all(re.fullmatch("Tensor|Value|Any", self.operation.annotation(item)) for item in operands)
        if not plain or len(operands) > _MAX_OPERANDS or any(map(_is_star, operands)) or not self._rule([]):
            return [self._fallback(Choice())]
        exact = []
        for ranks in itertools.product(_RANKS, repeat=len(operands)):
            if shapes_found := most_general(
                self._probe(operands), [len(self.own or ()), *ranks], self.own or ()
            ):
                exact += self._with_shapes(operands, shapes_found)
        loose = [self._fallback(Choice({item.name: "_Loose"})) for item in operands]
        if any(self._options(item, HIGHEST_RANK)[1:] for item in self._settings()) or not exact:
            exact += self._unsettled(operands) if exact else [self._fallback(Choice())]
        return [*loose, *exact]

    @property
    def _is_tensor_method(self) -> bool:
        return self.own is not None and not (self.operation.row and self.operation.row.is_layer)

    def _operands(self) -> list[Parameter]:
        return [
            p for p in self.operation.parameters if self.operation.takes_tensor(p) and p.default is p.empty
        ]

    def _settings(self) -> list[Parameter]:
        rule = self._rule([UNKNOWN] * len(self.own or ()))
        names = parameter_names(rule) if rule else ()
        return [p for p in self.operation.parameters if p.name in names and p not in self._operands()]

    def _rule(self, own: Sequence[Any]) -> Rule | None:
        """The rule, which for a layer depends on its sizes."""
        row = self.operation.row
        if row is None or row.rule is None or not row.is_layer:
            return row.rule if row else None
        names = parameter_names(row.rule)
        try:
            rule: Rule = call(row.rule, row.op, dict.fromkeys(names, UNKNOWN) | dict(zip(names, own)))
        except Undecided:
            return None
        return rule

    def _evaluate(self, operands: Sequence[Parameter], shapes: Sequence[Shape], choice: Choice) -> Any:
        own, *others = shapes
        row, rule = self.operation.row, self._rule(own)
        if row and row.rule is None and (self._is_tensor_method or others):
            return own if self._is_tensor_method else others[0]
        if row is None or rule is None:
            raise Undecided
        values = {"self": [Operand(own)]} | {p.name: [Operand(shape)] for p, shape in zip(operands, others)}
        given = {**values, **choice.values}
        return outcome([rule], row.op, {name: given[name] for name in parameter_names(rule) if name in given})

    def _probe(self, operands: Sequence[Parameter]) -> Any:
        """The rule with the first option of each setting."""
        choice = Choice()
        for item in self._settings():
            choice |= self._options(item, HIGHEST_RANK)[0]
        return lambda shapes: self._evaluate(operands, shapes, choice)

    def _choices(self, rank: int) -> Iterator[Choice]:
        for options in itertools.product(*(self._options(item, rank) for item in self._settings())):
            choice = Choice()
            for option in options:
                choice |= option
            yield choice

    def _options(self, item: Parameter, rank: int) -> list[Choice]:
        """The cases of a parameter that the overloads tell apart."""
        name, text = item.name, self.operation.annotation(item)

        def case(typ: str | tuple[str, ...], value: Any) -> Choice:
            is_default = type(value) is type(item.default) and value == item.default
            return Choice({name: typ}, {name: [value]}, frozenset(() if is_default else (name,)))

        if _is_star(item) and "ax" in name:
            orders = itertools.permutations(range(rank))
            return [case(tuple(f"Literal[{i}, {i - rank}]" for i in order), order) for order in orders]
        if _is_star(item) and name in ("sizes", "shape"):
            free = FREE_SIZES[::-1] if self._operands() else FREE_SIZES  # Operands take the first.
            lists = (free[:count] for count in _RANKS[1:])
            return [
                case(tuple(f"{self.size_alias}[{n}]" for n in names), tuple(map(symbol, names)))
                for names in lists
            ]
        if "axis" in name and not self._operands():
            positions = [case(f"Literal[{i}, {i - rank}]", i) for i in range(rank)]
            if self.operation.name == "unsqueeze":
                positions = [case(f"Literal[{i}, {i - rank - 1}]", i) for i in range(rank + 1)]
            positions = [Choice(c.types, c.values, frozenset((name,))) for c in positions]
            return [Choice({name: "omitted"})] * (item.default is not item.empty) + positions
        if text == "bool":
            return [
                case(f"Literal[{flag}]", flag)
                for flag in sorted((False, True), key=lambda f: f != item.default)
            ]
        if words := re.fullmatch(r"Literal\[(['\"].*)\]", text):
            values = sorted(re.findall(r"\w+", words[1]), key=lambda word: word != item.default)
            return [case(f'Literal["{word}"]', word) for word in values]
        if self.operation.name == "__getitem__":
            keys = {"int": UNKNOWN, "slice": slice(UNKNOWN, UNKNOWN)}
            lists = (row for count in range(2, rank + 1) for row in itertools.product(keys, repeat=count))
            tuples = [case(f"tuple[{', '.join(row)}]", tuple(keys[key] for key in row)) for row in lists]
            return [case(typ, key) for typ, key in keys.items()] + tuples
        if self.operation.takes_tensor(item) or text.startswith("tuple[Tensor"):
            return [Choice()]
        if "axis" in name:
            return [Choice(values={name: range(HIGHEST_RANK + 1)})]
        return [Choice(values={name: [UNKNOWN] + [None] * (item.default is None)})]

    def _with_shapes(self, operands: Sequence[Parameter], shapes: Sequence[Shape]) -> list[str]:
        found = []
        for choice in self._choices(len(shapes[0])):
            try:
                result = self._evaluate(operands, shapes, choice)
            except ShapeError:
                if self.operation.name != "squeeze":
                    continue
                result = replaced(
                    shapes[0], choice.values["axis"][0]
                )  # No symbol is 1, though a size may be.
            except Undecided:
                result = None
            found += self._spelled(operands, shapes[1:], choice, result)
        return found

    def _by_name(self) -> list[str]:
        """The overloads for one axis that is given by its name."""
        own = self.own or ()
        if self.operation.name == "unsqueeze" or "axis" not in [item.name for item in self._settings()]:
            return []
        unsure, found = [], []
        for position in range(len(own)):
            named, unknown = (replaced(tuple(map(symbol, own)), position, symbol(n)) for n in _BY_NAME)
            for choice in self._choices(len(own)):
                if choice.values.get("axis") != [position]:
                    continue
                try:
                    result = self._evaluate([], [named], choice)
                    vague = self._evaluate([], [(UNKNOWN,) * len(own)], choice)
                except (ShapeError, Undecided):
                    continue
                if result_text(result, "", "", [""]) == tensor_text(
                    named, "", ""
                ):  # The last overload says as much.
                    continue
                choice |= Choice({"axis": "type[_Name]"})
                found += self._spelled([], [], choice, result, f"self: {tensor_text(named, '_T', '_K')}")
                choice |= Choice({"axis": "type[_Dim]"})
                unsure += self._spelled([], [], choice, vague, f"self: {tensor_text(unknown, '_T', '_K')}")[
                    -1:
                ]
        # An unknown size would match any name, so a receiver that has one must be caught first.
        return [*unsure * (len(own) > 1), *found]

    def _unsettled(self, operands: Sequence[Parameter]) -> list[str]:
        """For a setting whose value is no literal, the overloads above do not apply."""
        unsure = [item for item in self._settings() if self._options(item, HIGHEST_RANK)[1:]]
        return [self._fallback(Choice(required=frozenset((item.name,)))) for item in unsure]

    def _fallback(self, choice: Choice) -> str:
        """The signature that takes any arguments, with what holds for them all."""
        operands = self._operands()
        values = {
            item.name: [Operand([UNKNOWN] * rank) for rank in range(HIGHEST_RANK + 2)] for item in operands
        }
        result = None
        if not any(map(_is_star, self.operation.parameters)) and self.operation.name != "__getitem__":
            for item in self._settings():
                options = [
                    v
                    for option in self._options(item, HIGHEST_RANK)
                    for v in option.values.get(item.name, ())
                ]
                values |= {item.name: options + [None] * ("axis" in item.name)} if options else {}
            own = tuple(map(symbol, self.own or ()))
            try:
                result = self._evaluate([], [own], Choice(values=values))
            except (ShapeError, Undecided):
                result = None
        tape, kinds = self._tape_and_kinds("_T" if self._is_tensor_method and not operands else "Any", "_K")
        if not self._is_tensor_method:
            kinds = [kind if kind != "_K" else "Any" for kind in kinds]
        return self._signature(self._receiver(), choice, result, tape, kinds)

    def _spelled(
        self,
        operands: Sequence[Parameter],
        shapes: Sequence[Shape],
        choice: Choice,
        result: Any,
        receiver: str = "",
    ) -> list[str]:
        """The signatures for one case: one that knows the tape where only the first operand has one."""
        row = self.operation.row
        assert row
        is_method = self._is_tensor_method
        own_tape, own_kind = ("_T", "_K") if is_method else ("_U" if operands else "_NoneTape", "_J")
        receiver = receiver or self._receiver() or ""

        def variant(others: str, first_kind: str, dtype: str | None = None) -> str:
            texts = [tensor_text(shape, others) for shape in shapes]
            if texts and not is_method:
                texts[0] = tensor_text(shapes[0], "_U", first_kind)
            types = dict(zip((item.name for item in operands), texts)) | ({row.dtype: dtype} if dtype else {})
            tape, kinds = self._tape_and_kinds(own_tape if others == "_NoneTape" else "Any", first_kind)
            narrowed = receiver
            if first_kind == "_Real" and is_method:
                annotated = receiver.partition(": ")[2] or tensor_text(
                    tuple(map(symbol, self.own or ())), "_T", "_K"
                )
                narrowed = f"self: {annotated.replace('_K]', '_Real]')}"
            kinds = self._kinds(first_kind) if dtype else kinds
            return self._signature(narrowed, choice | Choice(types), result, tape, kinds)

        dtype = (
            "None"
            if any(p.name == row.dtype and p.default is None for p in self.operation.parameters)
            else None
        )
        widens = row.kind in ("promote", "number", "arithmetic") and (is_method or bool(operands))
        found = [variant("_NoneTape", "_Real" if widens else own_kind, dtype)]
        return [*found, variant("Any" if len(operands) > (not is_method) else "_NoneTape", own_kind)]

    def _receiver(self) -> str | None:
        if self.own is None:
            return None
        if self.operation.row and self.operation.row.untaped:
            return f"self: {tensor_text(tuple(map(symbol, self.own)), '_NoneTape', '_K')}"
        return "self"

    def _tape_and_kinds(self, tape: str, kind: str) -> tuple[str, list[str]]:
        row, parameters = self.operation.row, self.operation.parameters
        if any(self.operation.takes_tensor(item) and item.default is not item.empty for item in parameters):
            tape = "Any"
        if row is None:
            tape = "Any"
        elif row.tape != "merge" or row.untaped:
            tape = "_OwnedTape" if row.tape == "owned" else "_NoneTape"
        takes_dtype = row is None or any(item.name == row.dtype for item in parameters)
        return tape, ["Any"] if takes_dtype else self._kinds(kind)

    def _kinds(self, first: str) -> list[str]:
        row = self.operation.row
        rules = (row.kind if isinstance(row.kind, tuple) else (row.kind,)) if row else ()
        kept = ("first", "promote", "number", "arithmetic") if first == "_Real" else ("first",)
        return [first if rule in kept else _FIXED_KINDS.get(rule, "Any") for rule in rules] or ["Any"]

    def _signature(
        self, receiver: str | None, choice: Choice, result: Any, tape: str, kinds: Sequence[str]
    ) -> str:
        parameters = self.operation.spell(receiver, choice.types, set(choice.required))
        return f"({parameters}) -> {result_text(result, self.operation.returns, tape, kinds)}"


def _is_star(item: Parameter) -> bool:
    return item.kind == item.VAR_POSITIONAL
