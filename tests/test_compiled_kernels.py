"""Compiled code is kept on disk, comes with the package, and is never stale."""

import re
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest
from llvmlite import binding as llvm
from numba.core.codegen import get_host_cpu_features
from numba.core.registry import cpu_target

from nephrolens._utils import kernel_cache
from nephrolens._utils.jit import kernel
from nephrolens._utils.lanes import INT, unrolled

SOURCE = "def outer(x):\n    return other.inner(x) + 1"
UNROLLED = """
helper = lambda x: {}
inner = unrolled(lambda place: place.store(helper(place.load(INT, 4))))
outer = lambda values: inner(((values, 0),))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "own"))
    return tmp_path / "own"


def started(inner="x * FACTOR", factor=2):
    """The result and the number of compilations of a kernel whose callee is in another file, as in a new process."""
    other = ModuleType("package.other")
    other.FACTOR = factor
    exec(f"def inner(x):\n    return {inner}", vars(other))
    other.inner, names = kernel(other.inner), {"__name__": "package.main", "other": other}
    exec(SOURCE, names)
    outer = kernel(names["outer"])
    return outer(3), sum(outer.stats.cache_misses.values())


def test_a_changed_callee_or_constant_is_compiled_again(folder):
    assert [started(), started()] == [(7, 1), (7, 0)]
    assert started(factor=5) == (16, 1)
    assert started(inner="x + FACTOR") == (6, 1)
    assert [started("FACTOR[x]", np.arange(2000) * n)[0] for n in (1, 2)] == [4, 7]


def test_a_changed_helper_of_an_unrolled_function_is_compiled_again(folder):
    def stored(helper):
        names = {"__name__": "nephrolens.made_up", "unrolled": unrolled, "INT": INT}
        exec(UNROLLED.format(helper), names)
        kernel(names["outer"])(values := np.full(4, 3, np.int32))
        return values.tolist()

    assert [stored("x * 2"), stored("x + 2")] == [[6] * 4, [5] * 4]


def test_shipped_kernels_are_used_and_damaged_ones_are_not(folder, monkeypatch):
    started()
    monkeypatch.setattr(kernel_cache, "SHIPPED", folder.rename(folder.with_name("shipped")))
    assert started() == (7, 0)
    for file in kernel_cache.SHIPPED.iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert [started(), started()] == [(7, 1), (7, 0)]


@pytest.mark.parametrize("part", range(3), ids=["system", "processor", "instructions"])
def test_machine_code_is_never_run_on_another_kind_of_computer(folder, monkeypatch, part):
    codegen = type(cpu_target.target_context.codegen())
    machine = list(cpu_target.target_context.codegen().magic_tuple())
    assert machine[1:] == [llvm.get_host_cpu_name(), get_host_cpu_features()]
    started()
    machine[part] = "another"
    monkeypatch.setattr(codegen, "magic_tuple", lambda _: tuple(machine))
    assert started() == (7, 1)


def test_kernels_run_where_nothing_can_be_written(folder):
    folder.touch()
    assert [started(), started()] == [(7, 1), (7, 1)]


@pytest.mark.skipif(not kernel_cache.SHIPPED.is_dir(), reason="not installed by a build")
def test_the_rehearsal_reaches_every_kernel():
    sources = "".join(path.read_text("utf-8") for path in Path(kernel_cache.SHIPPED).parent.rglob("*.py"))
    shipped = {file.name.partition("-")[0] for file in kernel_cache.SHIPPED.iterdir()}
    assert set(re.findall(r"^@kernel\ndef (\w+)", sources, re.MULTILINE)) - shipped == set()
