"""Random steps that read numbers from a random web of Python objects, and random edits of that web."""

PRELUDE = """
class Slots:
    __slots__ = ("a", "b")
    def __init__(self, a, b): self.a, self.b = a, b
class Wrapped(Plain):
    first = property(lambda self: self.a)
    def second(self): return self.b
    def __getitem__(self, name): return getattr(self, name)
class Model(nn.Module):
    def __init__(self, a, b): self.a, self.b = a, b
@dataclasses.dataclass
class Record:
    a: object
    b: object
def same(value): return value
def each(*values): yield from values
"""

_ATTRIBUTE = ["{0}.{name}", "getattr({0}, '{name}')", "operator.attrgetter('{name}')({0})"]
_IN_DICT = ["vars({0})['{name}']", "{0}.__dict__.get('{name}')", "copy.copy({0}).{name}"]
_ELEMENT = [
    "{0}[{index}]",
    "{0}[{index} - 2]",
    "list({0})[{index}]",
    "[*{0}][{index}]",
    "[v for v in {0}][{index}]",
]
_ENTRY = ["{0}['{name}']", "{0}.get('{name}')", "{{**{0}}}['{name}']", "list({0}.values())[{index}]"]

# How to make a holder of two things, how to name one of them for assignment, and the ways to read it.
_HOLDERS = [
    ("Plain(a={}, b={})", "{0}.{name}", _ATTRIBUTE + _IN_DICT),
    ("Space(a={}, b={})", "{0}.{name}", _ATTRIBUTE + _IN_DICT),
    ("Record({}, {})", "{0}.{name}", [*_ATTRIBUTE, "dataclasses.replace({0}).{name}"]),
    ("Slots({}, {})", "{0}.{name}", _ATTRIBUTE),
    ("Model({}, {})", "{0}.{name}", [*_ATTRIBUTE, _IN_DICT[0]]),
    ("Wrapped(a={}, b={})", "{0}.{name}", ["{0}['{name}']", "({0}.first, {0}.second())[{index}]"]),
    ("[{}, {}]", "{0}[{index}]", [*_ELEMENT, "{0}[::-1][1 - {index}]"]),
    ("collections.deque([{}, {}])", "{0}[{index}]", _ELEMENT),
    ("dict(a={}, b={})", "{0}['{name}']", _ENTRY),
    ("collections.OrderedDict(a={}, b={})", "{0}['{name}']", _ENTRY),
    ("collections.UserDict(a={}, b={})", "{0}['{name}']", _ENTRY),
]
_DETOURS = [
    "{}",
    "{}",
    "same({})",
    "next(each({}))",
    "(lambda: {})()",
    "functools.partial(same, {})()",
    "next(map(same, [{}]))",
    "Plain(kept={}).kept",
    "dict(kept={})['kept']",
]
_TERMS = [
    "y * {0} + {1}",
    "y + {0} * {1}",
    "(y + 1 if {0} > {1} else y * 0.5)",
    "y + max({0}, {1})",
    "y + st.tensor([{0}, {1}]).to('float32').sum()",
    "y + np.mean([{0}, {1}])",
    "y + math.sin({0}) - sum([{1}])",
    "y.lerp(x, {0} / 4) + int({1})",
]


def random_program(rng):
    """The source of a function `step` and its data, and statements to run before each call."""
    targets, reads = [], []

    def number():
        return repr(rng.choice([rng.randrange(4), rng.randrange(1, 99) / 32]))

    def tree(depth, target, routes):
        """A function that gives source for a new tree, always of the same shape."""
        if depth == 0 or (depth < 3 and rng.random() < 0.3):
            reads.append(routes)
            make = number
        else:
            holder, assign, ways = rng.choice(_HOLDERS)
            children = []
            for index, name in enumerate("ab"):
                below = [
                    rng.choice(ways).format(rng.choice(_DETOURS).format(route), name=name, index=index)
                    for route in routes
                ]
                children.append(tree(depth - 1, assign.format(target, name=name, index=index), below))

            def make():
                return holder.format(*(child() for child in children))

        targets.extend([(target, make)] * (3 if make is number else 1))
        return make

    root = tree(3, "root", ["root"] * 2)
    terms = [rng.choice(_TERMS).format(*(rng.choice(rng.choice(reads)) for _ in "ab")) for _ in range(3)]
    body = "".join(f"    y = {term}\n" for term in terms)
    # A few places change again and again, so that some numbers become inputs.
    favourites = rng.sample(targets, 3)
    changes = [rng.choice(rng.choice([favourites, targets])) for _ in range(16)]
    source = f"{PRELUDE}\nroot = {root()}\ndef step(x):\n    y = x\n{body}    return y"
    return source, ["", "", *(f"{target} = {make()}" for target, make in changes)]
