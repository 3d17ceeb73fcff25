"""Finding the files of a process that has mounts of its own, as in a container."""

import re
import signal
from pathlib import Path

import pytest

from harness import Background, run
from harness.processes import wait_until


@pytest.fixture
def contained(build):
    """A service whose file exists only in its own mount namespace."""
    Path("inside").mkdir()
    if run(["unshare", "-m", "mount", "-t", "tmpfs", "none", "inside"], status=None).returncode:
        pytest.skip("making a mount namespace is not allowed")
    script = f"mount -t tmpfs none inside && cp {build('service.c')} inside && exec inside/service"
    with Background(["unshare", "-m", "sh", "-c", script]) as service:
        service.expect("ready")
        yield service


def in_gdb(*subject):
    return run(["trstub", "gdb", "-nx", "-batch", "-ex", "bt", "-ex", "trstub backtrace", *subject],
               merge=True).stdout


def assert_has_names(shown):
    assert len(re.findall(r"^#\d.* wait_for_line .*service.c", shown, re.M)) == 2
    assert "no names" not in shown


def test_gdb_attaches_with_symbols(contained):
    assert_has_names(in_gdb("--pid", contained.pid))


def test_a_sysroot_in_proc_serves_trview_and_gdb(contained):
    run(["trstub", "run", "-o", "core", "-p", contained.pid, "--duration", "50ms"])
    sysroot = ["--sysroot", f"/proc/{contained.pid}/root"]
    assert "wait_for_line" not in run(["trview", "history", "core"]).stdout
    assert "wait_for_line" in run(["trview", "history", "core", *sysroot]).stdout
    assert_has_names(in_gdb("--core", "core", *sysroot))


def test_the_crash_report_has_names(contained):
    with Background(["trstub", "run", "-p", contained.pid]) as stub:
        wait_until(lambda: "trstub" in Path(f"/proc/{contained.pid}/maps").read_text())
        contained.send("crash")
        assert stub.wait() == 128 + signal.SIGABRT
    assert re.search(r"=> .* in answer at service.c", stub.output)
