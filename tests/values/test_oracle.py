"""The program is its own oracle: going backwards, GDB shows exactly the values that it printed."""

import os
import re
from pathlib import Path

import pytest
from harness import Gdb

VALUES = ["--values"]
# TRSTUB_SEEDS=100:500 searches further.
SEEDS = range(*map(int, os.environ.get("TRSTUB_SEEDS", "0:2").split(":")))


def printed_in(gdb):
    """GDB may show a message of the stub's in the middle of one of the program's lines."""
    text = re.sub(r"trstub: .*\n|\[Detaching after .*\n", "", gdb.output)
    return [int(value) for value in re.findall(r"seen (\d+)", text)]


def run_to_exit(gdb):
    """Returns the values that the program printed."""
    gdb("handle SIGALRM SIGCHLD nostop noprint pass")
    assert "No more reverse-execution history" in gdb("continue")
    return printed_in(gdb)


def values_going_back(gdb):
    gdb("break seen")
    values = []
    while "No more reverse-execution history" not in gdb("reverse-continue"):
        values.append(gdb.value("value"))
    return values


@pytest.mark.parametrize("kind", ["clocks", "sockets", "race", "timer", "generated", "mappings",
                                  "shared", "changing_file", "robust"])
def test_the_past_has_what_the_program_printed(build, kind):
    with Gdb(build("inputs.c"), args=[kind], stub=VALUES) as gdb:
        printed = run_to_exit(gdb)
        assert len(printed) > 1
        assert values_going_back(gdb) == printed[::-1]
        gdb("delete")
        assert "about to exit" in gdb("continue") + gdb("echo")
        assert "exited normally" in gdb("continue")
        assert printed_in(gdb) == printed, "something ran twice"


def state_of(gdb):
    """The registers, and the contents of every private mapping that can be written."""
    pid = int(re.search(r"pid = (\d+)", gdb.output)[1])
    state = [gdb("info all-registers")]
    for begin, end in re.findall(r"^(\w+)-(\w+) rw-p", Path(f"/proc/{pid}/maps").read_text(), re.M):
        gdb(f"dump memory dump 0x{begin} 0x{end}")
        state.append((begin, Path("dump").read_bytes()))
    return state


@pytest.mark.parametrize("seed", SEEDS)
def test_random_threads_and_signals_replay_to_the_same_state(build, seed):
    # On one CPU, since the kernel writes the CPU's number into each thread's memory.
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0)), "trstub"]
    with Gdb(build("inputs.c"), args=["seeded", seed], stub=VALUES, trstub=one_cpu) as gdb:
        gdb("handle SIGALRM nostop noprint pass", "break exit", "continue")
        live = state_of(gdb)
        gdb("stepi", "reverse-stepi")
        assert "Cannot access memory" in gdb.attempt("set var counter = 0"), "this is the past"
        assert [one == other for one, other in zip(state_of(gdb), live)] == [True] * len(live)


def test_thread_local_variables_and_the_threads_of_the_time(build):
    with Gdb(build("inputs.c"), args=["race"], stub=VALUES) as gdb:
        printed = run_to_exit(gdb)
        assert len(re.findall(r"Thread \d", gdb("info threads"))) == 1
        gdb("break seen", "reverse-continue", "reverse-continue")
        assert gdb.value("own") == printed[-2]
        assert "count_then_tell" in gdb("backtrace")
        assert len(re.findall(r"Thread \d", gdb("info threads"))) > 1


def test_shared_bytes_are_shown_once_the_program_has_read_them(build):
    with Gdb(build("inputs.c"), args=["shared"], stub=VALUES) as gdb:
        printed = run_to_exit(gdb)
        gdb("break seen", "ignore $bpnum 4", "reverse-continue")
        assert gdb.value("value") == printed[-5]
        gdb("up")
        assert gdb.value("words[0]") == printed[-5]
        assert "Cannot access memory" in gdb.attempt("print words[500]")


def test_a_live_watchpoint_sees_a_copy_out_of_shared_memory(build):
    with Gdb(build("inputs.c"), args=["shared"], stub=VALUES) as gdb:
        gdb("tbreak seen", "continue", "up", "watch -l copy[700]")
        assert "New value" in gdb("continue")
        assert "read_what_a_child_writes" in gdb("frame")


def test_what_cannot_be_logged_is_not_shown(build):
    with Gdb(build("inputs.c"), args=["async_io"], stub=VALUES) as gdb:
        gdb("break exit", "continue", "break seen")
        assert "No more reverse-execution history" in gdb("reverse-continue")
        assert "exit" in gdb("frame")
        assert "the kernel writes to its memory unseen" in gdb.output
        assert "main" in gdb("record btrace", "record function-call-history 1,100000")


def test_a_backtrace_from_the_replaced_vdso_has_its_callers(build):
    with Gdb(build("inputs.c"), args=["clocks"], stub=VALUES) as gdb:
        gdb("catch syscall clock_gettime gettimeofday time")
        for _ in range(6):
            assert re.search(r" in clocks .*\n.* in main ", gdb("continue", "backtrace"))
