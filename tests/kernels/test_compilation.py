"""The cache of compiled kernels, and Ctrl-C while they are imported or compiled."""

import ast
import importlib
import inspect
import os
import pkgutil
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import event

import daskem
from daskem import kernels
from daskem.kernels import cpu
from daskem.kernels.cpu.compiler.caching import kernel


def doubled(x):
    return 2 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def is_loaded_from_cache(x=3):
    """Run the kernel as a new process would."""
    compiled = kernel(doubled)
    assert compiled(x) == 2 * x
    return bool(compiled.stats.cache_hits)


def test_each_argument_type_is_compiled_once(cache):
    assert [is_loaded_from_cache(x) for x in (3, 0.25, 3, 0.25)] == [False, False, True, True]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-100], flip_a_bit])
def test_a_damaged_file_is_compiled_again_and_mended(cache, damage):
    is_loaded_from_cache()
    (path,) = cache.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


def test_a_file_that_can_be_neither_read_nor_replaced_is_ignored(cache):
    is_loaded_from_cache()
    (path,) = cache.rglob("*.nbc")
    path.unlink()
    path.mkdir()
    assert not is_loaded_from_cache()


def test_a_full_cache_is_left_empty(cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        is_loaded_from_cache()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(path.is_file() for path in cache.rglob("*"))


def test_ctrl_c_waits_for_the_compilation(cache):
    class Interrupter(event.Listener):
        def on_start(self, _):
            signal.raise_signal(signal.SIGINT)

        def on_end(self, _):
            pass

    compiled = kernel(doubled)
    with event.install_listener("numba:compile", Interrupter()), pytest.raises(KeyboardInterrupt):
        compiled(3)
    assert len(compiled.signatures) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def imported_names(module):
    """Map each name that a module takes from daskem to the module that it comes from."""
    imports = [n for n in ast.walk(ast.parse(inspect.getsource(module))) if hasattr(n, "module")]
    return {
        alias.asname or alias.name: node.module
        for node in imports
        if node.module.startswith("daskem")
        for alias in node.names
    }


def test_compiled_code_uses_nothing_of_daskem_that_the_checksum_misses():
    used = set()
    for found in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}."):
        module = importlib.import_module(found.name)
        origins = imported_names(module)
        compiled = [each.py_func for each in vars(module).values() if hasattr(each, "py_func")]
        names = {name for function in compiled for name in function.__code__.co_names}
        if module.__name__.endswith(("simd", "blocks", "elementary")):  # these write machine code
            names = set(origins)
        used |= {origins[name] for name in names & set(origins)}
    assert f"{cpu.__name__}.tiles" in used
    assert [name for name in used if not name.startswith(cpu.__name__)] == []


def output_of(code, folder, **env):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=folder, env=os.environ | env, text=True).strip()


@pytest.mark.slow
def test_an_edit_of_another_file_reaches_a_cached_kernel(tmp_path):
    source = Path(daskem.__file__).parent
    shutil.copytree(source, tmp_path / "daskem", ignore=shutil.ignore_patterns("__pycache__"))
    folder = tmp_path / "daskem/kernels/cpu"
    (folder / "caller.py").write_text(
        "from daskem.kernels.cpu.compiler.constant import VALUE\n"
        "from daskem.kernels.cpu.compiler.caching import kernel\n"
        "@kernel\n"
        "def value(): return VALUE\n"
    )
    code = "from daskem.kernels.cpu.caller import value; print(value())"
    for value in ("1", "22"):
        (folder / "compiler/constant.py").write_text(f"VALUE = {value}")
        assert output_of(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == value
        assert any((tmp_path / "cache").rglob("caller.*.nbc"))


FIT = """
import numpy as np
from daskem import GaussianMixture, kernels

kernels.MAX_PLAIN_CELLS = {max_cells}
X = np.random.default_rng(0).normal(size=(155, 2))
print(GaussianMixture(1, covariance_type="diag", random_state=0).fit(X).log_likelihood_)
"""


@pytest.mark.slow
def test_a_fit_has_the_same_bits_from_a_warm_cache_and_a_small_one_needs_none(tmp_path):
    def fit(max_cells):
        code = FIT.format(max_cells=max_cells)
        return float(output_of(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")))

    plain = fit(kernels.MAX_PLAIN_CELLS)
    assert not (tmp_path / "cache").exists()
    cold = fit(0)
    assert any((tmp_path / "cache").rglob("*.nbc"))
    assert fit(0) == cold == pytest.approx(plain, rel=1e-13)
    assert fit(kernels.MAX_PLAIN_CELLS) == plain


INTERRUPTED_IMPORT = """
import signal, sys
import numpy as np
from daskem import GaussianMixture

class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Interrupter())
X = np.arange(100_000.0).reshape(-1, 2) ** 2  # too many rows for the NumPy backend
try:
    GaussianMixture(1, covariance_type="diag").fit(X)
except KeyboardInterrupt:
    print(np.allclose(GaussianMixture(1, covariance_type="diag").fit(X).means_, X.mean(axis=0)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("module", ["numba.core.typing", "numba.np.ufunc", "numba.cpython.numbers"])
def test_a_fit_works_after_ctrl_c_during_the_import_of_numba(tmp_path, module):
    assert output_of(INTERRUPTED_IMPORT.format(module=module), tmp_path) == "True"
