"""The API reference as Markdown. It reads live objects, since exports load lazily and methods live in mixins.

`topics.toml` deals the public names out to pages. `arguments.toml` describes each shared argument once.
"""

import inspect
import re
import tomllib
import types
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import shapetape as st
from shapetape._tensor.spellings import Misspelling

_TOPICS, _ARGUMENTS = (
    tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    for name in ("topics.toml", "arguments.toml")
)
_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
_WIDTH = 80


def pages() -> dict[str, tuple[str, str]]:
    """The title and the text of each page, by its path in the site."""
    left = dict(_exports("st", st))
    classes = [x for x in left.values() if isinstance(x, type)]
    left |= {f"Tensor.{name}": member for name, member in _members(st.Tensor, [])}
    found, index = {}, ["# API reference", "| Topic | What is there |\n|---|---|"]
    for topic in _TOPICS["topic"]:
        parts = [f"# {topic['title']}", f"{topic['about']} See also {topic['guide']}."]
        shown: dict[Any, str] = {}
        for pattern in topic["names"].split():
            for name in sorted(name for name in left if fnmatchcase(name, pattern)):
                parts += _entry(name, left.pop(name), classes, shown)
        found[f"reference/{topic['page']}.md"] = topic["title"], "\n\n".join(parts)
        index[-1] += f"\n| [{topic['title']}]({topic['page']}.md) | {topic['about']} |"
    return {"reference/index.md": ("Topics", "\n\n".join(index)), **found}


def _exports(prefix: str, module: types.ModuleType) -> Iterator[tuple[str, Any]]:
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, types.ModuleType):
            yield from _exports(f"{prefix}.{name}".removeprefix("st."), value)
        else:
            yield f"{prefix}.{name}", value


def _members(cls: type, public: list[type]) -> list[tuple[str, Any]]:
    """The public members of a class, without those that a public base class shows."""
    inherited = {base for parent in cls.__mro__[1:] if parent in public for base in parent.__mro__}
    own = [base for base in cls.__mro__ if base.__module__.startswith("shapetape") and base not in inherited]
    found = {name: member for base in reversed(own) for name, member in vars(base).items()}
    return [
        (name, getattr(member, "__func__", member))
        for name, member in sorted(found.items())
        if not name.startswith("_") and not isinstance(member, Misspelling)
    ]


def _entry(name: str, value: Any, classes: list[type], shown: dict[Any, str]) -> Iterator[str]:
    """A function, a property or a class. `shown` has the members that this page has described already."""
    yield f"## {name} {{ #{name} }}"
    if not isinstance(value, type) or value is st.Tensor:
        yield from _description(name, value, {name: value})
        return
    members = dict(_members(value, classes))
    calls: dict[str, Any] = {name: value}
    if value is not st.nn.Module and issubclass(value, st.nn.Module):
        calls["layer"] = value.forward
    elif inspect.isfunction(vars(value).get("__call__")):
        calls["instance"] = value.__call__
    yield from _description(name, value, calls)
    if "layer" in calls and (result := members.pop("forward", calls["layer"]).__doc__):
        yield f"A call gives {result[0].lower()}{result[1:]}"
    parents = [x for x in value.__mro__[1:] if x in classes and x is not st.nn.Module]
    if any(_members(parent, []) for parent in parents):
        yield f"It also has the members of `{parents[0].__name__}`."
    brief, full = [], []
    for key, member in members.items():
        code = getattr(member, "__code__", member)  # Each rank has its own copy of a method.
        if code in shown:
            brief.append(f"[`{key}`](#{shown[code]})")
        elif not inspect.isfunction(member) and not (isinstance(member, property) and member.__doc__):
            brief.append(f"`{key}`")
        elif member.__doc__:  # An override without one is described with its base class.
            shown[code] = f"{name}.{key}"
            full += [f"### {key} {{ #{name}.{key} }}", *_description(f"{name}.{key}", member, {key: member})]
    if brief:
        yield f"Members: {', '.join(brief)}."
    yield from full


def _description(name: str, value: Any, calls: dict[str, Any]) -> Iterator[str]:
    """The signatures, the docstring, a table of the arguments, and then the examples."""
    text = _setting(_TOPICS["text"], name, "text") or inspect.getdoc(value) or ""
    signatures = {
        label: found for label, call in calls.items() if (found := _parameters(name, call)) is not None
    }
    if signatures:
        yield "```py\n" + "\n".join(_signature(*item) for item in signatures.items()) + "\n```"
    yield _EXAMPLE.sub("", text).strip()
    names = dict.fromkeys(parameter.name for parameters in signatures.values() for parameter in parameters)
    if rows := [f"| `{x}` | {meaning} |" for x in names if (meaning := _setting(_ARGUMENTS, name, x))]:
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
    yield from (f"```pycon\n{example}\n```" for example in _EXAMPLE.findall(text))


def _parameters(name: str, call: Any) -> list[inspect.Parameter] | None:
    """None for what users do not call: a property, an exception, a type for annotations."""
    if not callable(call) or _setting(_TOPICS["text"], name, "uncalled"):
        return None
    parameters = inspect.signature(call).parameters.values()
    return [x.replace(annotation=x.empty) for x in parameters if x.name not in ("self", "cls")]


def _signature(label: str, parameters: list[inspect.Parameter]) -> str:
    text = re.sub(r"<class '[\w.]*?(\w+)'>", r"\1", str(inspect.Signature(parameters)))
    lines = [f"{label}("]
    for word in re.split(r"(?<=,) (?=[a-zA-Z*/])", text[1:]):
        if len(lines[-1]) + len(word) >= _WIDTH:
            lines.append("   ")
        lines[-1] += word if lines[-1].endswith("(") else f" {word}"
    return "\n".join(lines)


def _setting(sections: dict[str, dict[str, Any]], name: str, key: str) -> Any:
    """The value under `key` in the last section that has one, among those whose patterns match `name`."""
    for patterns, values in reversed(sections.items()):
        if key in values and any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return values[key]
    return None
