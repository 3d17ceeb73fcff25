"""The instructions that GDB lists are those of plain single-stepping, address for address."""

import os
import random

import pytest
from harness import Gdb
from harness.oracle import assert_exact, assert_same, recording, single_step, workload
from harness.random_flow import random_workload

# TRSTUB_SEEDS=100:500 searches further.
SEEDS = range(*map(int, os.environ.get("TRSTUB_SEEDS", "0:12").split(":")))
FORMATS = ["pt", "bts"]

each_recorder = pytest.mark.parametrize("recorder", ["soft", "step"])
each_format = pytest.mark.parametrize("format", FORMATS)


def check_whole_run(build, program, recorder, format, *settings):
    with recording(program, recorder, format, *settings) as gdb:
        truth = single_step(build, gdb, program)
        gdb("continue")
        assert_exact(gdb, truth)


@each_recorder
@each_format
@pytest.mark.parametrize(
    "name", ["libc.c", "exceptions.cc", "signals.c", "longjmp.c", "instructions.S"])
def test_program(build, name, recorder, format):
    check_whole_run(build, workload(build, name), recorder, format)


@each_format
def test_static_program(build, format):
    check_whole_run(build, workload(build, "libc.c", "-static"), "soft", format)


@each_recorder
@each_format
def test_signals_that_gdb_hears_of(build, recorder, format):
    check_whole_run(build, workload(build, "signals.c"), recorder, format,
                    "handle SIGUSR1 SIGUSR2 SIGILL SIGSEGV SIGFPE print")


@each_format
@pytest.mark.parametrize("seed", SEEDS)
def test_random_control_flow(build, seed, format):
    check_whole_run(build, random_workload(build, seed), "soft", format)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_random_control_flow_when_stepping(build, seed):
    check_whole_run(build, random_workload(build, seed), "step", FORMATS[seed // 4 % 2])


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_random_control_flow_with_stops(build, seed):
    """Breakpoints come and go, with steps between them, and GDB reads the history at each stop."""
    program = random_workload(build, seed)
    chance = random.Random(seed)
    with recording(program, "soft", FORMATS[seed % 2]) as gdb:
        truth = single_step(build, gdb, program)
        end = gdb.value("trace_end")
        # A breakpoint inside an instruction would damage it, so leave out those after `lock`.
        places = [a for a in truth.addresses[::50] if gdb.value(f"*(char *){a - 1}") != -0x10]
        for _ in range(25):
            for address in chance.sample(places, 2):
                gdb(f"tbreak *{address}")
            for command in ["continue"] + ["stepi"] * chance.randint(0, 3):
                if gdb.value("$pc") != end:
                    gdb(command, "info record")
        gdb("delete", "break *trace_end")
        if gdb.value("$pc") != end:
            gdb("continue")
        assert_exact(gdb, truth)


@each_recorder
@each_format
def test_a_loop_of_direct_jumps_keeps_its_laps(build, recorder, format):
    program = build("laps.c", text='int main(void) { __asm__("top: nop; bottom: jmp top"); }')
    with Gdb(program, stub=["--recorder", recorder]) as gdb:
        gdb("tbreak *top", "continue", f"record btrace {format}", "stepi 201")
        top = gdb.value("&top")
        assert_same(gdb, gdb.history(), [top, top + 1] * 100 + [top])


@each_recorder
@each_format
def test_a_new_thread_has_history_from_its_first_instruction(build, recorder, format):
    with Gdb(build("newborn.c"), stub=["--recorder", recorder]) as gdb:
        gdb("tbreak main", "continue", f"record btrace {format}", "break arrived", "continue")
        assert gdb.value("$_thread") == 2
        history = gdb.history()
        assert all(isinstance(address, int) for address in history)
        assert gdb.value("work") in history
        assert "syscall" in gdb(f"x/i {history[0] - 2}")
        assert "clone" in gdb(f"info symbol {history[0]}")


@each_recorder
@each_format
def test_unloaded_code_is_a_gap_and_the_rest_is_exact(build, recorder, format):
    library = build("twice.c", "-shared", "-fPIC", "-nostdlib", output="libtwice.so",
                    text="int twice(int n) { return 2 * n; }")
    program = workload(build, "unload.c", f'-DLIBRARY="{library}"')
    with recording(program, recorder, format) as gdb:
        truth = single_step(build, gdb, program)
        gdb("tbreak twice", "continue")
        page = gdb.value("$pc") >> 12
        gdb("continue")
        inside = [i for i, address in enumerate(truth.addresses) if address >> 12 == page]
        listed = ["gap" if isinstance(item, str) else item for item in gdb.history()]
        assert_same(gdb, listed,
                    [*truth.addresses[:inside[0]], "gap", *truth.addresses[inside[-1] + 1:]])
