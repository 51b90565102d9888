"""Tensors whose shapes and tapes are checked before they run, and compiled to native code."""

import importlib as _importlib

__version__ = "0.2.0"

# Names load on first use, so that the mypy plugin loads no NumPy and an eager program no compiler.
_SUBMODULES = ("data", "distributed", "distributions", "interop", "linalg", "nn", "optim")
# Each of these lists its exports in `PUBLIC`. The lighter ones come first.
_PACKAGES = (
    "_shapes",
    "_typing",
    "_kernels",
    "_devices",
    "_core",
    "_autodiff",
    "_tensor",
    "_transforms",
    "_checking",
    "_display",
    "_io",
    "_compiler",
    "_dry_run",
    "_export",
)


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name == "__all__":
        return [*_SUBMODULES, *(export for package in _PACKAGES for export in _exports(package))]
    if not name.startswith("_"):
        for package in _PACKAGES:
            if name in _exports(package):
                globals()[name] = getattr(globals()[package], name)
                return globals()[name]
        spellings = _importlib.import_module(f"{__name__}._tensor.spellings")
        raise spellings.missing(__name__, name, spellings.FUNCTIONS, __getattr__("Tensor"))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))  # type: ignore[call-overload, no-any-return]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext shapetape` calls: from now on, mypy checks each cell before it runs."""
    _importlib.import_module(f"{__name__}._notebook.extension").load(shell)


def unload_ipython_extension(shell: object) -> None:
    """What `%unload_ext shapetape` calls."""
    _importlib.import_module(f"{__name__}._notebook.extension").unload(shell)


def _exports(package: str) -> tuple[str, ...]:
    exports: tuple[str, ...] = _importlib.import_module(f"{__name__}.{package}").PUBLIC
    return exports
