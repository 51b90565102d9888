"""Ways for a step to read a Python value, each with an ordinary change of that value between two calls.

A row is (setup, the step's factor, change), as source. All three run in one fresh namespace after `PRELUDE`.
"""

PRELUDE = """
import argparse, array, collections, configparser, contextlib, contextvars, copy, dataclasses, enum
import functools, heapq, itertools, json, logging, math, operator, os, pickle, random, statistics, sys
import threading, time, types, typing, weakref
import numpy as np
import shapetape as st
from shapetape import nn, optim
from types import SimpleNamespace as Space

class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)
"""

_DATACLASS = "@dataclasses.dataclass\nclass C:\n  a: float = 1.0\n  b: float = 2.0\nc = C()"
_METHOD = "class C:\n  def get(self): return 1.0\nc = C()"
_CLASS_DEFAULT = "class B:\n  a = 1.0\nclass C(B): pass\nc = C()"
_LINEAR = "m = nn.Linear(1, 1); m.weight.fill_(1); m.bias.fill_(0); one = st.ones(1)"
_MODEL = """
class M(nn.Module):
    def __init__(self):
        self.config, self.beta, self.parts = Space(a=1.0), 1.0, [nn.ReLU()]
        self.table, self.act = nn.Embedding(1, 1), nn.LeakyReLU(0.5)
        self.table.weight.fill_(-1)
    def forward(self, x):
        for part in self.parts:
            x = part(x)
        return self.act(x @ self.table.weight) * self.config.a * self.beta
m, one = M(), st.ones(1)
"""
_CHAIN = "m = nn.Sequential(nn.LeakyReLU(0.5), nn.Sequential(nn.LeakyReLU(0.5))); minus = -st.ones(1)"
_ARRAY = "w = np.ones(3)"
_LIST = "w = [1.0, 2.0]"
_DICT = "d = {'a': 1.0, 'b': 2.0}"

CHANGES = {
    # Variables.
    "global": ("a = 1.0", "a", "a = 3.0"),
    "global of another type": ("a = 1", "2.0 if type(a) is int else 3.0", "a = 1.0"),
    "sign of zero": ("a = 0.0", "math.copysign(1, a)", "a = -0.0"),
    "global in a helper": ("a = 1.0\ndef get(): return a", "get()", "a = 3.0"),
    "global in a comprehension": ("a = 1.0", "sum([a * n for n in (1, 2)])", "a = 3.0"),
    "global in a generator": ("a = 1.0\ndef each():\n  yield a\n  yield a", "sum(each())", "a = 3.0"),
    "global in a key function": ("a = 1.0", "max((1, 2), key=lambda n: a * n)", "a = -1.0"),
    "global in a class body": ("a = 1.0\ndef get():\n  class C: b = a\n  return C.b", "get()", "a = 3.0"),
    "global by eval": ("a = 1.0", "eval('a + 1')", "a = 3.0"),
    "global by globals()": ("a = 1.0", "globals()['a']", "a = 3.0"),
    "global in a handler": (
        "a = 1.0\ndef get():\n  try: [][0]\n  except IndexError: return a",
        "get()",
        "a = 3.0",
    ),
    "global in a context manager": (
        "a = 1.0\n@contextlib.contextmanager\ndef given(): yield a\n"
        "def get():\n  with given() as b: return b",
        "get()",
        "a = 3.0",
    ),
    "after a recursive call": (
        "a = 1.0\ndef get(n): return get(0) * a if n else 1.0",
        "get(1)",
        "a = 3.0",
    ),
    "global that appears": (
        "def get():\n  try: return a\n  except NameError: return 1.0",
        "get()",
        "a = 3.0",
    ),
    "shadowed builtin": ("", "abs(-2.0)", "abs = lambda n: n"),
    "closure": (
        "def make():\n  a = 1.0\n  def put(b):\n    nonlocal a\n    a = b\n  return lambda: a, put\n"
        "get, put = make()",
        "get()",
        "put(3.0)",
    ),
    "list in a closure": ("w = [1.0]; get = (lambda own: lambda: own[0])(w)", "get()", "w[0] = 3.0"),
    "flag": ("flag = True", "2.0 if flag else 3.0", "flag = False"),
    "None": ("a = None", "1.0 if a is None else a", "a = 3.0"),
    "string": ("mode = 'sum'", "{'sum': 1.0, 'mean': 2.0}[mode]", "mode = 'mean'"),
    "tuple": ("t = (1.0, 2.0)", "t[1]", "t = (1.0, 3.0)"),
    "NumPy scalar": ("a = np.float32(1)", "a", "a = np.float32(3)"),
    "enum": ("E = enum.Enum('E', 'A B'); e = E.A", "e.value", "e = E.B"),
    "many names": (
        "; ".join(f"a{n} = 0.0" for n in range(300)),
        f"sum(({', '.join(f'a{n}' for n in range(300))}))",
        "a299 = 3.0",
    ),
    # Attributes.
    "attribute": ("c = Plain(a=1.0)", "c.a", "c.a = 3.0"),
    "deep attribute": ("c = Plain(b=Space(c=Plain(a=1.0)))", "c.b.c.a", "c.b.c.a = 3.0"),
    "replaced in the middle": ("c = Plain(b=Space(a=1.0))", "c.b.a", "c.b = Space(a=3.0)"),
    "through a local": ("c = Plain(b=Space(a=1.0))", "(lambda b: b.a)(c.b)", "c.b.a = 3.0"),
    "of a call's result": ("c = Plain(a=1.0)\ndef get(): return c", "get().a", "c.a = 3.0"),
    "of one of two": ("c, e = Plain(a=1.0), Plain(a=2.0)", "(c if c.a else e).a", "c.a = 3.0"),
    "argparse": ("c = argparse.Namespace(a=1.0)", "c.a", "c.a = 3.0"),
    "dataclass": (_DATACLASS, "c.a", "c.a = 3.0"),
    "asdict": (_DATACLASS, "dataclasses.asdict(c)['a']", "c.a = 3.0"),
    "astuple": (_DATACLASS, "sum(dataclasses.astuple(c))", "c.b = 3.0"),
    "replace": (_DATACLASS, "dataclasses.replace(c, b=0.0).a", "c.a = 3.0"),
    "dataclass equality": (_DATACLASS, "1.0 + (c == C())", "c.a = 3.0"),
    "namespace equality": ("c = Space(a=1.0)", "1.0 + (c == Space(a=1.0))", "c.a = 3.0"),
    "match": (_DATACLASS + "\ndef get():\n  match c:\n    case C(a): return a", "get()", "c.a = 3.0"),
    "slots": ("class C: __slots__ = ('a',)\nc = C(); c.a = 1.0", "c.a", "c.a = 3.0"),
    "empty slot": ("class C: __slots__ = ('a',)\nc = C()", "getattr(c, 'a', 1.0)", "c.a = 3.0"),
    "named tuple": ("c = collections.namedtuple('C', 'w')([1.0])", "c.w[0]", "c.w[0] = 3.0"),
    "property": ("class C:\n  b = property(lambda self: self.a)\nc = C(); c.a = 1.0", "c.b", "c.a = 3.0"),
    "replaced property": ("class C:\n  b = property(lambda _: 1.0)\nc = C()", "c.b", "C.b = 3.0"),
    "native property": (
        "class C:\n  b = property(operator.attrgetter('a'))\nc = C(); c.a = 1.0",
        "c.b",
        "c.a = 3.0",
    ),
    "cached property": (
        "a = 1.0\nclass C:\n  @functools.cached_property\n  def b(self): return a\nc = C()",
        "c.b",
        "a = 3.0; del c.b",
    ),
    "descriptor": (
        "class D:\n  def __get__(self, *_): return self.a\nd = D(); d.a = 1.0\nclass C: b = d\nc = C()",
        "c.b",
        "d.a = 3.0",
    ),
    "__getattr__": (
        _DICT + "\nclass C:\n  def __getattr__(self, name): return d[name]\nc = C()",
        "c.a",
        "d['a'] = 3.0",
    ),
    "__getattribute__": (
        "class C(Plain):\n  def __getattribute__(self, name): return super().__getattribute__(name)\n"
        "c = C(a=1.0)",
        "c.a",
        "c.a = 3.0",
    ),
    "dict with attributes": ("class C(dict): __getattr__ = dict.get\nc = C(a=1.0)", "c.a", "c['a'] = 3.0"),
    "dict that is its own __dict__": (
        "class C(dict): pass\nc = C(a=1.0); c.__dict__ = c",
        "c.a",
        "c['a'] = 3.0",
    ),
    "getattr": ("c = Plain(a1=1.0)", "getattr(c, f'a{1}')", "c.a1 = 3.0"),
    "getattr's default": ("c = Plain()", "getattr(c, 'a', 1.0)", "c.a = 3.0"),
    "hasattr": ("c = Plain(a=1.0)", "1.0 + hasattr(c, 'a')", "del c.a"),
    "vars": ("c = Plain(a=1.0)", "vars(c)['a']", "c.a = 3.0"),
    "all of vars": ("c = Plain(a=1.0)", "sum(vars(c).values())", "c.b = 3.0"),
    "__dict__": ("c = Plain(a=1.0)", "c.__dict__['a']", "c.a = 3.0"),
    "set through __dict__": ("c = Plain(a=1.0)", "c.a", "vars(c).update(a=3.0)"),
    "replaced __dict__": ("c = Plain(a=1.0)", "vars(c)['a']", "c.__dict__ = {'a': 3.0}"),
    "keywords from vars": ("c = Space(a=1.0)", "(lambda a: a)(**vars(c))", "c.a = 3.0"),
    "attrgetter": ("c = Plain(b=Plain(a=1.0))", "operator.attrgetter('b.a')(c)", "c.b.a = 3.0"),
    "attrgetter in map": ("w = [Plain(a=1.0)]", "sum(map(operator.attrgetter('a'), w))", "w[0].a = 3.0"),
    "format": ("c = Plain(a=1.0)", "float('{0.a}'.format(c))", "c.a = 3.0"),
    "copy": ("c = Plain(a=1.0)", "copy.copy(c).a", "c.a = 3.0"),
    "deepcopy": ("c = Plain(w=[1.0])", "copy.deepcopy(c).w[0]", "c.w[0] = 3.0"),
    "thread local": ("c = threading.local(); c.a = 1.0", "c.a", "c.a = 3.0"),
    "context variable": ("v = contextvars.ContextVar('v', default=1.0)", "v.get()", "v.set(3.0)"),
    "weak reference": ("c = Plain(a=1.0); r = weakref.ref(c)", "r().a", "c.a = 3.0"),
    "weak proxy": ("c = Plain(a=1.0); r = weakref.proxy(c)", "r.a", "c.a = 3.0"),
    "event": ("e = threading.Event()", "1.0 + e.is_set()", "e.set()"),
    "function's attribute": ("def f(): pass\nf.a = 1.0", "f.a", "f.a = 3.0"),
    "tensor's attribute": ("p = nn.Parameter(st.ones(1)); p.a = 1.0", "p.a", "p.a = 3.0"),
    # Classes and modules.
    "class attribute": (_CLASS_DEFAULT, "C.a", "C.a = 3.0"),
    "base's attribute": (_CLASS_DEFAULT, "c.a", "B.a = 3.0"),
    "shadowed class attribute": (_CLASS_DEFAULT, "c.a", "c.a = 3.0"),
    "class attribute of a new object": (_CLASS_DEFAULT, "C().a", "B.a = 3.0"),
    "class attribute by type": (_CLASS_DEFAULT, "type(c).a", "B.a = 3.0"),
    "class attribute by vars": (_CLASS_DEFAULT, "vars(B)['a']", "B.a = 3.0"),
    "class attribute by super": (
        "class B: a = 1.0\nclass C(B):\n  def get(self): return super().a\nc = C()",
        "c.get()",
        "B.a = 3.0",
    ),
    "list on a class": ("class C: w = [1.0]", "C().w[0]", "C.w[0] = 3.0"),
    "classmethod": ("class C:\n  a = 1.0\n  @classmethod\n  def get(k): return k.a", "C.get()", "C.a = 3.0"),
    "metaclass": ("class M(type): a = 1.0\nclass C(metaclass=M): pass", "C.a", "M.a = 3.0"),
    "added built-in": ("__builtins__ = {**__builtins__, 'a': 1.0}", "a", "__builtins__['a'] = 3.0"),
    "another class": (_METHOD + "\nclass D:\n  def get(self): return 3.0", "c.get()", "c.__class__ = D"),
    "module's attribute": ("m = types.ModuleType('m'); m.a = 1.0", "m.a", "m.a = 3.0"),
    "module's global": (
        "m = types.ModuleType('m'); exec('a = 1.0\\ndef get(): return a', vars(m))",
        "m.get()",
        "m.a = 3.0",
    ),
    "import inside": (
        "m = sys.modules['a_setting'] = types.ModuleType('m'); m.a = 1.0\n"
        "def get():\n  from a_setting import a\n  return a",
        "get()",
        "m.a = 3.0",
    ),
    "os.environ": (
        "os.environ['A_SETTING'] = '1'",
        "float(os.environ['A_SETTING'])",
        "os.environ['A_SETTING'] = '3'",
    ),
    "os.getenv": (
        "os.environ.pop('A_SETTING', None)",
        "float(os.getenv('A_SETTING', 1))",
        "os.environ['A_SETTING'] = '3'",
    ),
    # Functions.
    "redefined function": ("def get(): return 1.0", "get()", "def get(): return 3.0"),
    "reloaded function": ("def get(): return 1.0", "get()", "get.__code__ = (lambda: 3.0).__code__"),
    "patched method": (_METHOD, "c.get()", "C.get = lambda self: 3.0"),
    "method patched on the object": (_METHOD, "c.get()", "c.get = lambda: 3.0"),
    "patched __call__": (
        "class C:\n  def __call__(_): return 1.0\nc = C()",
        "c()",
        "C.__call__ = lambda _: 3.0",
    ),
    "patched __init__": (
        "class C:\n  def __init__(self): self.a = 1.0",
        "C().a",
        "C.__init__ = lambda self: setattr(self, 'a', 3.0)",
    ),
    "patched base method": (
        _METHOD + "\nclass D(C):\n  def get(self): return super().get()\nd = D()",
        "d.get()",
        "C.get = lambda self: 3.0",
    ),
    "default": ("def get(a=1.0): return a", "get()", "get.__defaults__ = (3.0,)"),
    "keyword default": ("def get(*, a=1.0): return a", "get()", "get.__kwdefaults__['a'] = 3.0"),
    "signature": (
        "import inspect\ndef f(a=1.0): pass",
        "inspect.signature(f).parameters['a'].default",
        "f.__defaults__ = (3.0,)",
    ),
    "mutable default": ("w = [1.0]\ndef get(own=w): return own[0]", "get()", "w[0] = 3.0"),
    "partial": ("c = Plain(a=1.0); get = functools.partial(lambda c: c.a, c)", "get()", "c.a = 3.0"),
    "partial's keywords": ("get = functools.partial(lambda a: a, a=1.0)", "get()", "get.keywords['a'] = 3.0"),
    "native partial": (_LIST + "; get = functools.partial(sum, w)", "get()", "w[0] = 3.0"),
    "bound native method": (_DICT + "; get = d.get", "get('a')", "d['a'] = 3.0"),
    "native method in map": (_DICT, "sum(map(d.get, 'ab'))", "d['a'] = 3.0"),
    "callable object": (
        "class C(Plain):\n  def __call__(self): return self.a\nc = C(a=1.0)",
        "c()",
        "c.a = 3.0",
    ),
    "operator method": (
        "class C(Plain):\n  def __float__(self): return self.a\nc = C(a=1.0)",
        "float(c)",
        "c.a = 3.0",
    ),
    "registry": ("d = {'f': lambda: 1.0}", "d['f']()", "d['f'] = lambda: 3.0"),
    "singledispatch": ("a = 1.0; get = functools.singledispatch(lambda _: a)", "get(0)", "a = 3.0"),
    "cleared lru_cache": (
        "a = 1.0; get = functools.cache(lambda: a); get()",
        "get()",
        "a = 3.0; get.cache_clear()",
    ),
    "checked function": ("c = Plain(a=1.0); get = st.checked(lambda c: c.a)", "get(c)", "c.a = 3.0"),
    "compiled function": (
        "w = [1.0]; f = st.compile((lambda w: lambda x: x * w[0])(w))",
        "f(x)",
        "w[0] = 3.0",
    ),
    "inside grad": ("w = [1.0]; f = st.grad((lambda w: lambda x: x * w[0])(w))", "f(x)", "w[0] = 3.0"),
    "inside vmap": ("a = 1.0", "st.vmap(lambda v: v * a)(st.ones(2)).sum()", "a = 3.0"),
    "a custom derivative": (
        "w = [1.0]; op = st.Operation('op', lambda v: v, (lambda w: lambda g, y, v: g * w[0])(w))",
        "st.grad(op)(x)",
        "w[0] = 3.0",
    ),
    # Containers.
    "element": (_LIST, "w[0]", "w[0] = 3.0"),
    "last element": (_LIST, "w[-1]", "w.append(3.0)"),
    "index": (_LIST + "; n = 0", "w[n]", "n = 1"),
    "slice": (_LIST, "sum(w[1:])", "w.append(3.0)"),
    "length": (_LIST, "len(w)", "w.pop()"),
    "emptiness": ("w = []", "3.0 if w else 1.0", "w.append(0)"),
    "loop": (_LIST, "sum(n * a for n, a in enumerate(w))", "w.reverse()"),
    "unpacking": (_LIST + "\ndef get():\n  a, b = w\n  return a - b", "get()", "w.reverse()"),
    "star": (_LIST, "operator.sub(*w)", "w.reverse()"),
    "star in a list": (_LIST, "[0.0, *w][1]", "w.reverse()"),
    "concatenation": (_LIST, "(w + [0.0])[0]", "w.reverse()"),
    "comparison": (_LIST, "1.0 + (w == [1.0, 2.0])", "w.reverse()"),
    "f-string": (_LIST, "len(f'{w}')", "w.append(3.0)"),
    "membership": (_LIST, "1.0 + (3.0 in w)", "w.append(3.0)"),
    "nested list": ("w = [[1.0], [2.0]]", "sum(map(sum, w))", "w[1][0] = 3.0"),
    "list in a new list": (_LIST, "np.array([w, w]).sum()", "w[0] = 3.0"),
    "list in a tuple": ("t = ([1.0],)", "t[0][0]", "t[0][0] = 3.0"),
    "objects in a list": ("w = [Plain(a=1.0)]", "sum(c.a for c in w)", "w[0].a = 3.0"),
    "objects in a long list": (
        "w = [Plain(a=1.0) for _ in range(99)]",
        "sum(c.a for c in w)",
        "w[70].a = 3.0",
    ),
    "lists in a long list": ("w = [[1.0] for _ in range(99)]", "sum(c[0] for c in w)", "w[70][0] = 3.0"),
    "long list": ("w = [1.0] * 999", "sum(w)", "w[500] = 3.0"),
    "sorted": (_LIST, "sorted(w)[0]", "w[1] = 0.5"),
    "statistics": (_LIST, "statistics.fmean(w)", "w[1] = 3.0"),
    "heap": (_LIST, "heapq.nlargest(1, w)[0]", "w[1] = 3.0"),
    "list to a tensor": (_LIST, "st.tensor(w).sum()", "w[1] = 3.0"),
    "list as a shape": ("w = [1, 2]", "st.ones(*w).sum()", "w[1] = 3"),
    "list as an index": ("w = [0]", "st.tensor([1.0, 3.0])[w].sum()", "w[0] = 1"),
    "entry": (_DICT, "d['a']", "d['a'] = 3.0"),
    "get": (_DICT, "d.get('a')", "d['a'] = 3.0"),
    "get's default": (_DICT, "d.get('c', 1.0)", "d['c'] = 3.0"),
    "key": (_DICT, "1.0 + ('c' in d)", "d['c'] = 3.0"),
    "items": (_DICT, "sum(a for _, a in d.items())", "d['c'] = 3.0"),
    "order of keys": (_DICT, "d[next(iter(d))]", "d['a'] = d.pop('a')"),
    "kept view": (_DICT + "; values = d.values()", "sum(values)", "d['a'] = 3.0"),
    "merged dict": (_DICT, "{**d}['a']", "d['a'] = 3.0"),
    "copied dict": (_DICT, "dict(d)['a']", "d['a'] = 3.0"),
    "objects as keys": ("d = {Plain(a=1.0): 0}", "sum(c.a for c in d)", "next(iter(d)).a = 3.0"),
    "pairs into a dict": ("w = [['a', 1.0]]", "(e := {}).update(w) or e['a']", "w[0][1] = 3.0"),
    "itemgetter": (_DICT, "operator.itemgetter('a')(d)", "d['a'] = 3.0"),
    "json": (_DICT, "len(json.dumps(d))", "d['a'] = 30.0"),
    "matched dict": (
        _DICT + "\ndef get():\n  match d:\n    case {'a': a}: return a",
        "get()",
        "d['a'] = 3.0",
    ),
    "keywords of ours": ("d = {'min': 2.0}", "x.clamp(**d)", "d['min'] = 3.0"),
    "OrderedDict": ("d = collections.OrderedDict(a=1.0, b=2.0)", "[*d.values()][0]", "d.move_to_end('a')"),
    "defaultdict": ("d = collections.defaultdict(lambda: 1.0)", "d['a']", "d['a'] = 3.0"),
    "Counter": ("d = collections.Counter()", "1.0 + d['a']", "d['a'] += 1"),
    "ChainMap": (_DICT + "; c = collections.ChainMap({}, d)", "c['a']", "d['a'] = 3.0"),
    "UserDict": ("d = collections.UserDict(a=1.0)", "d['a']", "d['a'] = 3.0"),
    "mapping proxy": (_DICT + "; c = types.MappingProxyType(d)", "c['a'] + c.get('b')", "d['b'] = 3.0"),
    "configparser": (
        "c = configparser.ConfigParser(); c['s'] = {'a': '1'}",
        "c.getfloat('s', 'a')",
        "c['s']['a'] = '3'",
    ),
    "set": ("s = {1}", "1.0 + (2 in s)", "s.add(2)"),
    "objects in a set": ("s = {Plain(a=1.0)}", "sum(c.a for c in s)", "next(iter(s)).a = 3.0"),
    "deque": ("q = collections.deque([1.0, 2.0], 2)", "sum(q)", "q.append(3.0)"),
    "deque's end": ("q = collections.deque([1.0, 2.0], 2)", "q[-1]", "q.append(3.0)"),
    # Arrays.
    "array as an operand": (_ARRAY, "(st.ones(3) * w).sum()", "w[1] = 3"),
    "array on the left": (_ARRAY, "(w * st.ones(3)).sum()", "w[1] = 3"),
    "array to a tensor": (_ARRAY, "st.tensor(w).sum()", "w *= 3"),
    "array's element": (_ARRAY, "w[1]", "w[1] = 3"),
    "array's slice": (_ARRAY, "w[1:].sum()", "w[1] = 3"),
    "array's mask": (_ARRAY, "w[np.array([False, True, False])].sum()", "w[1] = 3"),
    "array's method": (_ARRAY, "w.mean()", "w[1] = 3"),
    "array to NumPy": (_ARRAY, "np.linalg.norm(w)", "w[1] = 3"),
    "array in arithmetic": (_ARRAY, "(w + 1)[1]", "w[1] = 3"),
    "array in a loop": (_ARRAY, "sum(a for a in w)", "w[1] = 3"),
    "array's shape": (_ARRAY, "len(w)", "w.resize(5, refcheck=False)"),
    "array's base": (_ARRAY + "; view = w[::2]", "view.sum()", "w[2] = 3"),
    "masked array": ("w = np.ma.array([1.0, 2.0])", "w.sum()", "w[0] = np.ma.masked"),
    "large array": ("w = np.ones((99, 99))", "w.sum()", "w[50, 50] = 3"),
    "array of rank 0": ("w = np.ones(())", "w", "w[...] = 3"),
    "array of objects": ("w = np.array([Plain(a=1.0)])", "w[0].a", "w[0].a = 3.0"),
    "array.array": ("w = array.array('d', [1.0])", "w[0]", "w[0] = 3.0"),
    "bytearray": ("w = bytearray([1])", "w[0]", "w[0] = 3"),
    # Tensors and models.
    "replaced tensor": ("t = st.ones()", "t", "t = t * 3"),
    "tensor in a list": ("w = [st.ones()]", "w[0]", "w[0] += 2"),
    "tensors to stack": ("w = [st.ones()]", "st.stack(*w).sum()", "w.append(st.ones())"),
    "gradients": ("t = st.ones(); g = (t.trace() * 1).backward()", "g[t]", "g[t] = t * 3"),
    "default dtype": ("", "st.ones().dtype.itemsize", "stack.enter_context(st.default_dtype('float64'))"),
    "config in forward": (_MODEL, "m(one).sum()", "m.config.a = 3.0"),
    "number on a model": (_MODEL, "m(one).sum()", "m.beta = 3.0"),
    "layer's setting": (_MODEL, "m(one).sum()", "m.act.negative_slope = 3.0"),
    "replaced weight": (_MODEL, "m(one).sum()", "m.table.weight = nn.Parameter(st.ones(1, 1))"),
    "replaced layer": (_MODEL, "m(one).sum()", "m.act = nn.Identity()"),
    "appended layer": (_MODEL, "m(one).sum()", "m.parts.append(nn.Tanh())"),
    "patched forward": (_MODEL, "m(one).sum()", "M.forward = lambda self, x: x"),
    "forward patched on a layer": (_MODEL, "m(one).sum()", "m.act.forward = lambda x: x"),
    "children's settings": (
        _MODEL,
        "sum(getattr(c, 'negative_slope', 0) for c in m.children())",
        "m.act.negative_slope = 3.0",
    ),
    "added parameter": (_MODEL, "sum(p.sum() for p in m.parameters())", "m.act.p = nn.Parameter(st.ones(2))"),
    "parameter in a list": (_MODEL, "len(list(m.parameters()))", "m.parts.append(nn.Linear(1, 1))"),
    "mode": (_MODEL, "1.0 + m.act.training", "m.eval()"),
    "frozen weight": (_LINEAR, "1.0 + m.weight.requires_grad", "m.requires_grad_(False)"),
    "dropped bias": (_LINEAR + "; m.bias.fill_(2)", "m(one).sum()", "m.bias = None"),
    "weight's dtype": (_LINEAR, "m.weight.dtype.itemsize", "m.to('float64')"),
    "nested layer": (_CHAIN, "m(minus).sum()", "m[1][0] = nn.Identity()"),
    "nested layer's setting": (_CHAIN, "m(minus).sum()", "m[1][0].negative_slope = 3.0"),
    "optimiser's setting": (
        _LINEAR + "; o = optim.SGD(m, lr=0.1)",
        "1.0 + o.weight_decay",
        "o.weight_decay = 2.0",
    ),
}

# Changes that have no bearing on the step, and so must cause no capture.
UNRELATED = {
    "another global": ("a = step = 1.0", "a", "step = 2.0"),
    "an equal number": ("a = 1.5", "a", "a = float('1.5')"),
    "an equal tuple": ("t = (1.5, 2.0)", "t[0]", "t = tuple([1.5, 2.0])"),
    "NaN again": ("a = float('nan')", "1.0 + (a != a)", "a = float('nan')"),
    "another attribute": ("c = Plain(a=1.0, sum=0)", "c.a * x.sum()", "c.sum = 1"),
    "another entry": (_DICT, "d['a'] + d.get('a')", "d['b'] = d['c'] = 3.0"),
    "another element": (_LIST, "w[0]", "w[1] = 3.0; w.append(4.0)"),
    "another row": ("w = np.ones((2, 2))", "w[0].sum() + len(w)", "w[1] = 3"),
    "a branch not taken": ("flag, a = False, 1.0", "a if flag else 1.0", "a = 3.0"),
    "a list that is only added to": ("w = []", "w.append(1) or 1.0", "w.append(2)"),
    "what is only printed": ("w = []", "print(w, end='') or 1.0", "w.append(2)"),
    "what is only logged": ("log = logging.getLogger('a')", "log.debug('b') or 1.0", "log.setLevel(50)"),
    "a model's bookkeeping": (
        _MODEL,
        "m(one).sum() + len([*m.parameters()])",
        "m.epoch = 3; m.losses = [1.0]",
    ),
    "a weight's values": (_LINEAR, "m(one).sum()", "m.weight.fill_(3)"),
    "a checked method's object": (
        "@dataclasses.dataclass\nclass C:\n  a: float\n  n: int\n"
        "  @st.checked\n  def get(self): return self.a\n"
        "c = C(1.0, 0)",
        "c.get()",
        "c.n = 1",
    ),
    "a seeded draw": ("", "np.random.default_rng(0).random() + random.Random(0).random()", ""),
    "a stack that is left as it was": ("w = [1.0]", "w.append(2.0) or w.pop()", ""),
    "a lock": ("lock = threading.Lock()\ndef get():\n  with lock: return 1.0", "get()", ""),
}

# What differs at each call without a change from outside, with a part of the warning that it gets.
UNFOLLOWABLE = {
    "random": ("random.seed(0)", "random.random()", "draws from"),
    "random's Python": ("random.seed(0)", "random.uniform(1, 2)", "draws from"),
    "own Random": ("r = random.Random(0)", "r.choice(range(99))", "draws from"),
    "np.random": ("np.random.seed(0)", "np.random.rand()", "draws from"),
    "Generator": ("c = Plain(r=np.random.default_rng(0))", "c.r.beta(2, 2)", "draws from"),
    "counter": ("c = Plain(n=0)\ndef get():\n  c.n += 1\n  return c.n", "get()", "changes c.n"),
    "global counter": ("n = 0\ndef get():\n  global n\n  n = n + 1\n  return n", "get()", "changes n"),
    "decay": ("d = {'a': 1.0}\ndef get():\n  d['a'] *= 0.5\n  return d['a']", "get()", "changes d['a']"),
    "growing list": ("w = []", "w.append(0) or len(w)", "changes the length of w"),
    "window": ("q = collections.deque([1, 2, 3], 3)", "q.append(q[-1] + 1) or q[0]", "changes"),
    "array": ("w = np.zeros(1)", "np.add(w, 1, out=w)[0]", "changes the contents of w"),
    "itertools.count": ("n = itertools.count(1)", "next(n)", "advances the iterator n"),
    "generator": ("g = (n for n in range(1, 99))", "next(g)", "advances the iterator g"),
    "generator in a loop": (
        "g = iter(range(99))",
        "sum(n for _, n in zip('ab', g))",
        "advances the iterator g",
    ),
}
