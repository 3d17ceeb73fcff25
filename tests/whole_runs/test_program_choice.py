"""--only and --skip, which record some programs of a tree and let the rest run natively."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import run
from harness.simulated import Machine, instructions_by_thread

SCRIPT = "echo abc | sed s/b/x/ | grep x; env true; exit 3"
# This starts the program that its arguments name, in place of itself, or else ends.
STARTER = """
    .globl _start
    _start: call main
    main: mov 24(%rsp), %rdi; lea 24(%rsp), %rsi; xor %edx, %edx; mov $59, %eax; syscall
    xor %edi, %edi; mov $60, %eax; syscall
    """


def programs(trace="trace"):
    info = run(["trview", "info", trace]).stdout
    assert set(re.findall(r"gaps +(\d+)", info)) == {"0"}
    return sorted({Path(path).name for path in re.findall(r"^ +program +(.*)", info, re.M)})


@pytest.mark.parametrize("options,expected", [
    (["--only", "sed"], ["sed"]),
    (["--only", "s?d,gr*", "--only", "true", "--skip", "/*/grep"], ["sed", "true"]),
    (["--skip", "sh", "--skip", "env,grep"], ["sed", "true"]),
    (["--skip", "sed,grep,true"], [Path("/bin/sh").resolve().name, "env"]),
])
def test_only_the_chosen_programs_are_in_the_trace(options, expected):
    result = run(["trstub", "record", *options, "-o", "trace", "--", "sh", "-c", SCRIPT], status=3)
    assert (result.stdout, result.stderr) == ("axc\n", "")
    assert programs() == sorted(expected)


@pytest.mark.parametrize("recorder", ["soft", "step", "pt"])
def test_a_process_goes_in_and_out_of_recording_with_exact_histories(build, recorder):
    starter = build("starts.S", "-static", "-nostdlib", "-Wl,-z,noexecstack", text=STARTER)
    for name in "taken", "left":
        shutil.copy(starter, name)
    trstub = Machine(build).trstub if recorder == "pt" else ["trstub"]
    run([*trstub, "record", "--recorder", recorder, "--skip", "left", "-o", "trace", "--",
         "./left", "./taken", "./left", "./taken"])
    first, second = instructions_by_thread("trace")
    assert (len(first), len(second)) == (6, 9) and second[:6] == first
    assert programs() == ["taken"]


def test_a_skipped_program_has_nothing_of_ours_in_it():
    maps = run(["trstub", "run", "--skip", "cat", "--", "sh", "-c", "cat /proc/self/maps; true"])
    assert "libc" in maps.stdout and "trstub" not in maps.stdout


@pytest.mark.parametrize("line", ["#!/bin/sh", "#!/usr/bin/env sh"])
def test_a_script_goes_by_its_own_name(line):
    Path("test_one").write_text(f"{line}\nsed 1q /dev/null\n")
    os.chmod("test_one", 0o755)
    run(["trstub", "record", "--only", "test_*", "-o", "trace", "--", "sh", "-c", "./test_one; :"])
    assert Path("/bin/sh").resolve().name in programs() and "sed" not in programs()


def test_only_a_chosen_program_leaves_a_core(build):
    crasher = build("aborts.c", text="#include <stdlib.h>\nint main(void) { abort(); }")
    for name in "taken", "left":
        shutil.copy(crasher, name)
    Path("cores").mkdir()
    result = run(["trstub", "run", "--only", "taken", "--on-exit", "-o", "cores/", "--", "sh", "-c",
                  "ulimit -c 0; ./left; ./taken; exec ./left"], status=-signal.SIGABRT)
    core, = Path("cores").iterdir()
    assert programs(core) == ["taken"] and result.stderr.count("died of SIGABRT") == 1


def test_probes_wait_for_the_chosen_program(build):
    program = build("probed.c", "-g", output="probed", text="""
        int twice(int n) { return 2 * n; }
        int main(void) { return twice(21) - 42; }""")
    run(["trstub", "record", "--only", "probed", "-A", "twice@arg1", "-o", "trace", "--",
         "sh", "-c", f"{program}; true"])
    assert re.search(r"twice\(.*21\)", run(["trview", "replay", "trace"]).stdout)


def test_it_is_said_when_nothing_matched():
    result = run(["trstub", "record", "--only", "absent", "-o", "trace", "--", "true"])
    assert "nothing was recorded" in result.stderr


def test_a_skipped_program_can_look_for_leaks(build):
    program = build("no_leaks.c", "-fsanitize=address", text="int main(void) {}")
    if run([program], status=None).returncode:
        pytest.skip("LeakSanitizer does not work here")
    assert run(["trstub", "run", "--only", "env", "--", "env", program]).stderr == ""


def test_a_set_uid_program_keeps_its_privileges_under_a_skipped_one():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if os.geteuid() or os.statvfs(folder).f_flag & os.ST_NOSUID:
            pytest.skip("making a set-uid program needs root, and a folder that allows them")
        os.chmod(folder, 0o755)
        trstub, program = (shutil.copy(shutil.which(name), folder) for name in ("trstub", "id"))
        os.chown(program, 1234, 0)
        os.chmod(program, 0o4755)
        result = run(["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups", trstub, "run",
                      "--only", "id", "-o", "/tmp/", "--", "sh", "-c", f"{program} -u; exit"])
    assert result.stdout == "1234\n" and "set-uid" in result.stderr
