"""Code that is overwritten in place, on a simulated machine with PT and BTS."""

import functools
import itertools
import re
import signal
from pathlib import Path

import pytest
from harness import Gdb, run
from harness.simulated import BROADWELL, Machine, bare, instructions_by_thread

PLACE = 0x10000000
WAYS = ["writable", "flipped", "aliased", "file", "patched", "restored", "poked"]


@pytest.fixture
def program(build):
    return build("rewrites.c", "-O1", "-static")


@functools.cache
def address_of(program, name):
    return int(re.search(rf"^(\w+) \w {name}$", run(["nm", program]).stdout, re.M)[1], 16)


def histories(trstub, command, recorder, program, way):
    """The main thread's history from begin() on, and the sleeping thread's."""
    run([*trstub, command, "--recorder", recorder, "--stats", "stats", "-o", "saved", "--", program,
         way, "abort"], status=-signal.SIGABRT)
    main, sleeper = instructions_by_thread("saved")
    return main[main.index(address_of(program, "begin")):], sleeper


@functools.cache
def stepped(program, way):
    return histories([*bare(), "trstub"], "record", "step", program, way)[0]


def recorder_at_end():
    return re.findall(r"recorder=(\w+)", Path("stats").read_text())[-1]


def alternating(*commands):
    return list(zip(WAYS, itertools.cycle(commands)))


@pytest.mark.parametrize("way,command", alternating("record", "run"))
def test_auto_hands_the_process_over_and_loses_nothing(build, program, way, command):
    main, sleeper = histories(Machine(build).trstub, command, "auto", program, way)
    assert recorder_at_end() == "soft"
    assert main == stepped(program, way)
    assert len(sleeper) > 50 and "gap" not in sleeper
    assert re.findall(r"gaps +(\d+)", run(["trview", "info", "saved"]).stdout) == ["0", "0"]


def test_a_process_too_busy_to_watch_is_handed_over_a_moment_late(build, program):
    main, _ = histories(Machine(build).trstub, "record", "auto", program, "busy")
    assert recorder_at_end() == "soft" and "gap" not in main
    truth = stepped(program, "busy")
    assert main[main.index(PLACE):] == truth[truth.index(PLACE):]


def test_auto_leaves_other_programs_to_pt(build, program):
    main, _ = histories(Machine(build).trstub, "run", "auto", program, "untouched")
    assert recorder_at_end() == "pt" and main == stepped(program, "untouched")


@pytest.mark.parametrize("way,command,recorder,machine", [
    *((way, command, "pt", {}) for way, command in alternating("run", "record")),
    ("patched", "record", "bts", {}),
    ("patched", "run", "pt", dict(caps=BROADWELL, model=0x3d))])
def test_a_named_recorder_has_only_gaps(build, program, way, command, recorder, machine):
    main, _ = histories(Machine(build, **machine).trstub, command, recorder, program, way)
    assert recorder_at_end() == recorder and "gap" in main
    rest = "".join(f"{address} " for address in stepped(program, way))
    first, *parts = "".join(f"{item} " for item in main).split("gap ")
    assert rest.startswith(first)
    for part in first, *parts:
        rest = rest[rest.index(part) + len(part):]


def test_a_program_that_starts_with_writable_code_is_handed_over_at_its_exec(build):
    source = """
        .globl _start
        _start: call main
        main: mov 24(%rsp), %rdi; lea 24(%rsp), %rsi; xor %edx, %edx; mov $59, %eax; syscall
        xor %edi, %edi; mov $60, %eax; syscall
        """
    starter, target = (build("starts.S", "-static", "-nostdlib", f"-Wl,-z,{stack}", text=source)
                       for stack in ("noexecstack", "execstack"))
    listings = []
    for trstub, recorder in (["trstub"], "step"), (Machine(build).trstub, "auto"):
        run([*trstub, "record", "--recorder", recorder, "--stats", "stats", "-o", "saved", "--",
             starter, starter, target])
        listings.append(run(["trview", "insns", "saved"]).stdout.split("\n", 1)[1])
    assert recorder_at_end() == "soft" and listings[0] == listings[1]
    assert listings[0].count("syscall") == 4


def test_gdb_keeps_its_history_across_the_handover(build, program):
    with Gdb(program, args=["writable"], trstub=Machine(build).trstub,
             stub=["--recorder", "auto"]) as gdb:
        gdb("break *begin", "continue", "record btrace", "stepi 3")
        assert "recorded by soft" not in gdb("monitor status") and len(gdb.history()) == 3
        gdb("break *end", "continue")
        assert "recorded by soft" in gdb("monitor status")
        history, end = gdb.history(), gdb.value("end")
    # GDB reads code from memory, so the first version is a gap under any recorder.
    truth = stepped(program, "writable")
    truth, first = truth[:truth.index(end)], truth.index(PLACE)
    assert history[:first] == truth[:first] and history[first + 1:] == truth[first + 5:]


def test_code_that_the_debugger_overwrites_is_a_gap(build, program):
    with Gdb(program, args=["untouched"], trstub=Machine(build).trstub,
             stub=["--recorder", "pt"]) as gdb:
        gdb("break *begin", "continue", "record btrace", "break *end", "continue")
        own = gdb.value("&own")
        assert own + 1 in gdb.history()
        gdb("set *(int *)&own = 0x401f0f", "stepi")
        history = gdb.history()
        assert own not in history and any(isinstance(item, str) for item in history)
