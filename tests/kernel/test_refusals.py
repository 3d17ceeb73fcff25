"""What trstub says when it cannot trace the kernel.

No test here may trace the machine that it runs on, so each gives up root first.
"""

import os
import shutil
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, run
from harness.views import need, record, trview

WITHOUT_RINGS = "HAVE_LIBTRACEFS 1" not in (BUILD / "config.h").read_text()


def without_root(*words, status):
    """Runs trstub through a descriptor, since another user may not reach the build's folder."""
    become = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with open(BUILD / "trstub") as program:
        return run(["trstub", *words], executable=f"/proc/self/fd/{program.fileno()}",
                   status=status, cwd="/", pass_fds=[program.fileno()], **become)


@pytest.mark.parametrize("words, asker", [
    (["record", "-o", "/dev/null", "-K", "3"], "-K"),
    (["record", "-o", "/dev/null", "--probe", "kernel:vfs_read count"], "a kernel probe"),
    (["record", "-o", "/dev/null", "--system"], "--system"),
    (["run", "-o", "/dev/null", "--system"], "--system")])
def test_one_line_names_what_is_missing_before_the_program_starts(words, asker):
    result = without_root(*words, "--", "echo", "started", status=1)
    line, = result.stderr.splitlines()
    assert line.startswith(f"trstub: {asker}") and result.stdout == ""
    assert ("without libtracefs" if WITHOUT_RINGS else "needs root") in line


@pytest.mark.parametrize("words, cause", [
    (["record", "-K", "0", "true"], "give a depth"),
    (["record", "--kernel-full", "true"], "goes with -K"),
    (["record", "-K", "2", "--no-time", "true"], "leave out --no-time"),
    (["record", "-K", "2", "-D", "3", "true"], "give the filters to trview"),
    (["record", "--system", "--probe", "main"], "add -- PROG"),
    (["record", "--probe", "kernel:vfs_read count +", "true"], "expected a variable"),
    (["record", "-K", "2", "--values", "true"], "need a live run"),
    (["record", "--system", "--from", "/dev/null"], "need a live run"),
    (["run", "-K", "2", "true"], "add --system")])
def test_options_that_do_not_go_together_are_refused(words, cause):
    assert cause in without_root(words[0], "-o", "/dev/null", *words[1:], status=2).stderr


def test_a_trace_of_a_program_has_no_rows_by_cpu():
    assert "--system" in trview("timeline", "--by", "cpu", record("true"), status=1).stderr


@pytest.mark.parametrize("name", ["missing", "empty", "program", "folder"])
def test_what_is_no_crash_dump_is_refused(name):
    Path("empty").touch()
    Path("folder").mkdir()
    shutil.copy("/bin/true", "program")
    line, = trview("import", "--vmcore", name, status=1).stderr.splitlines()
    assert name in line and not Path("trstub.trace").exists()


def test_systemd_accepts_the_unit():
    need("systemd-analyze")
    unit = (SOURCE / "packaging/trstub-flight.service").read_text()
    Path("trstub-flight.service").write_text(unit.replace("@bindir@", str(BUILD)))
    said = run(["systemd-analyze", "verify", "./trstub-flight.service"], merge=True).stdout
    assert "trstub-flight" not in said
