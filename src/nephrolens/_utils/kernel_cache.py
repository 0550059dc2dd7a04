"""Compiled kernels on disk: those that came with the package, and then the user's. Every private call into Numba.

Numba's own cache can't come with a package, misses a change to a callee or a constant in another file, and loads
the whole compiler to read one kernel.
"""

import hashlib
import inspect
import pickle
import sysconfig
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from nephrolens._utils.places import cached_data

SHIPPED = Path(__file__).parents[1] / "compiled"


def writable_folder() -> Path:
    return Path(numba.config.CACHE_DIR or cached_data() / "compiled")


class KernelCache(NullCache):
    """A file for each set of argument types, named by all that its machine code depends on."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self.options = function, options

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        name = self._file_name(signature, context)
        for folder in (SHIPPED, writable_folder()):
            with suppress(OSError, EOFError, pickle.UnpicklingError):  # absent or cut short, and so compiled again
                parts = pickle.loads((folder / name).read_bytes())
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses in this process
            return
        scratch = writable_folder() / uuid.uuid4().hex
        with suppress(OSError):  # it is then compiled at every start
            scratch.parent.mkdir(parents=True, exist_ok=True)
            scratch.write_bytes(serialize.dumps(result._reduce()))
            scratch.replace(scratch.with_name(self._file_name(signature, result.target_context)))

    def _file_name(self, signature: Any, context: Any) -> str:
        versions = sysconfig.get_config_var("SOABI"), numba.__version__, llvmlite.__version__
        machine = context.codegen().magic_tuple(), np.__version__.partition(".")[0], numba.config.BOUNDSCHECK
        key = repr((_fingerprint(self.function), self.options, signature, versions, machine))
        return f"{self.function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"


@cache
def _fingerprint(function: Callable[..., Any]) -> str:
    """Of a function's code, and of the constants and kernels that it names, in whichever file they stand."""
    codes = list(_nested(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    package = function.__module__.partition(".")[0]
    modules = [vars(one) for one in named if isinstance(one, ModuleType) and one.__name__.partition(".")[0] == package]
    named += [module[name] for module in modules for name in names if name in module]
    named += [*(function.__defaults__ or ()), *(cell.cell_contents for cell in function.__closure__ or ())]
    bodies = [
        (code.co_code, code.co_names, [one for one in code.co_consts if not isinstance(one, CodeType)])
        for code in codes
    ]
    values = [_described(one, package) for one in named if getattr(one, "py_func", None) is not function]
    return hashlib.sha256(repr((function.__module__, function.__qualname__, bodies, values)).encode()).hexdigest()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _described(value: Any, package: str) -> object:
    if hasattr(value, "py_func"):
        return _fingerprint(value.py_func)
    if hasattr(value, "_defn"):  # an intrinsic
        return _fingerprint(value._defn)
    if isinstance(value, FunctionType | type) and value.__module__.partition(".")[0] == package:
        return inspect.getsource(value) if isinstance(value, type) else _fingerprint(value)  # an intrinsic's helpers
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return type(value).__name__, [_described(one, package) for one in value]
    return getattr(value, "__name__", value)
