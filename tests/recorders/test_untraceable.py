"""Programs that need more than translation: restartable sequences, and what ptrace would break."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import Gdb, run
from harness.simulated import Machine

LEAKS = "#include <stdlib.h>\nvoid *volatile p;\nint main(void) { p = malloc(41); p = 0; }\n"

TRACES_ITS_CHILD = """
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    int status, ready[2];
    pipe(ready);
    pid_t child = fork();
    if (!child) {
        if (argc > 1)
            return read(ready[0], &status, 1);
        printf("%ld\\n", ptrace(PTRACE_TRACEME, 0, 0, 0));
        return 0;
    }
    if (argc > 1)
        printf("%ld\\n", ptrace(PTRACE_SEIZE, child, 0, 0));
    write(ready[1], "", 1);
    waitpid(child, &status, 0);
    return 7;
}
"""


SHARES_WITH_A_TRACED_CHILD = """
#define _GNU_SOURCE
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
void watched(void) {}
static int child(void *unused)
{
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    watched();
    return 7;
}
int main(int argc, char **argv)
{
    static char stack[1 << 16];
    int status;
    waitpid(clone(child, stack + sizeof(stack), CLONE_VM | SIGCHLD | (argc > 1) * CLONE_VFORK, 0),
            &status, 0);
    watched();
    return WEXITSTATUS(status);
}
"""


def recorded(*command):
    return run(["trstub", "run", "--recorder", "soft", "--stats", "stats", "--", *command],
               status=None)


@pytest.fixture
def per_cpu(build):
    def built(layout):
        program = build("per_cpu.c", "-O1", layout)
        if run([program]).stdout == "no rseq\n":
            pytest.skip("this libc or kernel has no restartable sequences")
        return program
    return built


@pytest.mark.parametrize("layout", ["-pie", "-no-pie", "-static-pie"])
def test_a_preempted_sequence_aborts(per_cpu, layout):
    result = recorded(per_cpu(layout))
    assert (result.stdout, result.stderr) == ("lost 0, some aborted\n", "")
    assert "unrecorded=0" in Path("stats").read_text()


def test_an_aborted_load_leaves_its_register_alone(build):
    program = build("aborted_load.c", "-O1", "-static-pie")
    if run([program]).stdout == "0 0\n":
        pytest.skip("this libc or kernel has no restartable sequences")
    assert recorded(program).stdout == "200 0\n"


def test_history_has_no_gap_at_an_abort(per_cpu):
    with Gdb(per_cpu("-pie"), stub=["--recorder", "soft", "--size", "64k"]) as gdb:
        gdb("break main", "continue", "record btrace", "watch aborts if aborts >= 3", "continue")
        assert "(0 gaps)" in gdb("info record")
        assert "try_to_add" in gdb("record function-call-history")


def test_leak_sanitizer_finds_the_leak(build):
    program = build("leaks.c", "-fsanitize=address", text=LEAKS)
    native = run([program], status=None)
    if "41 byte(s) leaked" not in native.stderr:
        pytest.skip("LeakSanitizer does not work here")
    result = recorded(program)
    assert result.returncode == native.returncode
    assert "41 byte(s) leaked" in result.stderr
    assert len(re.findall(r"trstub: process \d+ runs on unrecorded", result.stderr)) == 1
    assert re.search(r"blocks=[1-9]\d* unrecorded=1", Path("stats").read_text())


@pytest.mark.parametrize("arguments", [[], ["attach"]])
def test_a_program_may_trace_its_child(build, arguments):
    program = build("traces.c", "-w", text=TRACES_ITS_CHILD)
    result = recorded(program, *arguments)
    assert (result.stdout, result.returncode) == ("0\n", 7)
    assert "runs on unrecorded" in result.stderr


@pytest.mark.parametrize("vfork", [["vfork"], []])
def test_a_child_that_goes_free_in_shared_memory_meets_no_breakpoint(build, vfork):
    program = build("shares.c", "-w", text=SHARES_WITH_A_TRACED_CHILD)
    result = run(["trstub", "run", "--snapshot-on", "watched", program, *vfork], status=7)
    assert ("snapshot at a call to watched" in result.stderr) == bool(vfork)
    assert ("loses its triggers" in result.stderr) != bool(vfork)


@pytest.mark.parametrize("prefix", [[], ["env"], ["sh", "-c", '"$@"; exit', "-"]])
def test_a_set_uid_program_keeps_its_privileges(prefix):
    if os.geteuid() or os.statvfs(".").f_flag & os.ST_NOSUID:
        pytest.skip("making a set-uid program needs root, and a folder that allows them")
    shutil.copy("/usr/bin/id", "id")
    os.chown("id", 1234, 0)
    os.chmod("id", 0o4755)
    result = recorded(*prefix, "./id", "-u")
    assert (result.stdout, result.returncode) == (run(["./id", "-u"]).stdout, 0)
    assert "unrecorded" in result.stderr and "set-uid" in result.stderr


def test_a_program_that_runs_natively_may_trace_its_child(build):
    program = build("traces.c", "-w", "-static", text=TRACES_ITS_CHILD)
    result = run([*Machine(build).trstub, "run", "--recorder", "pt", "--", program], status=7)
    assert result.stdout == "0\n" and "runs on unrecorded" in result.stderr
