"""Fixtures. The programs under test come first in PATH, and each test runs in its own folder."""

import fcntl
import hashlib
import os
import shutil
import signal

import pytest

pytest.register_assert_rewrite("harness")

from harness import BUILD, PROGRAMS, run  # noqa: E402

COMPILERS = {".c": ["gcc"], ".S": ["gcc"], ".cc": ["g++"], ".cpp": ["g++"], ".rs": ["rustc"]}


def pytest_configure(config):
    if not (BUILD / "trstub").exists():
        raise pytest.UsageError(f"no trstub in {BUILD}; build it, or set TRSTUB_BUILD")
    os.environ["TRSTUB_BUILD"] = str(BUILD)
    os.environ["PATH"] = f"{BUILD}:{os.environ['PATH']}"
    os.environ["DEBUGINFOD_URLS"] = ""
    for name in ("TRSTUB_RECORDER", "TRSTUB_RECORD", "TRSTUB_VALUES", "TRSTUB_CACHE_SIZE"):
        os.environ.pop(name, None)
    # Under nohup, or in the background of a script, every program would inherit these as ignored.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests share one cache of translated code, which is not the user's."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """build(NAME, FLAG...) compiles tests/programs/NAME with -g, and returns the program's path.

    NAME's suffix chooses the compiler. With text=SOURCE, that is compiled under the name instead.
    The flags come last, so they may name libraries and further sources. A program is compiled
    once in a run, for all workers: copy it before changing it.
    """
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "programs"

    def compile_once(name, *flags, text=None, output=None):
        source = PROGRAMS / name
        compiler = COMPILERS[source.suffix]
        if not shutil.which(compiler[0]):
            pytest.skip(f"{compiler[0]} is not installed")
        if source.suffix != ".rs":
            flags = ("-pthread", "-D_GNU_SOURCE=", f"-I{PROGRAMS}", *flags)
        folder = root / hashlib.sha256(repr((name, flags, text, output)).encode()).hexdigest()[:12]
        folder.mkdir(parents=True, exist_ok=True)
        program = folder / (output or source.stem)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not program.exists():
                if text is not None:
                    source = folder / source.name
                    source.write_text(text)
                run([*compiler, "-g", "-o", program, source, *flags], cwd=PROGRAMS)
        return program

    return compile_once
