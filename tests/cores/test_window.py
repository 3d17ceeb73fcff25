"""How much of a saved history GDB is given, and going back through all of it."""

import re

import pytest

from harness import Background, run
from harness.debugger import pipe_target

LONG_WAY = """
int *volatile pointer, value;
void culprit(void) { pointer = 0; }
void work(void) { __asm__("mov $12000, %%ecx; 1: .rept 98; nop; .endr; loop 1b" ::: "rcx"); }
int main(void)
{
    pointer = &value;
    culprit();
    work();
    return *pointer;
}
"""


@pytest.fixture
def core(build):
    run(["trstub", "run", "-o", "core", build("long_way.c", "-static", text=LONG_WAY)], status=-11)
    return "core"


def in_gdb(core, *commands):
    options = [word for command in commands for word in ("-ex", command)]
    return run(["trstub", "gdb", "--core", core, "-nx", "-batch", *options], merge=True).stdout


def counts(shown):
    return [int(count) for count in re.findall(r"Recorded (\d+) instructions", shown)]


def test_going_back_reads_more_only_when_it_must(core):
    shown = in_gdb(core, "reverse-stepi", "info record", "break culprit", "rc", "info record",
                   "show exec-direction")
    total = int(re.search(r"given the last 1000000 of (\d+) instructions", shown)[1])
    assert counts(shown) == [1000000, total]
    assert "Breakpoint 1, culprit" in shown and shown.endswith("Forward.\n")


def test_a_step_across_the_windows_start_ends_where_it_would_with_all_the_history(core):
    commands = ["record goto begin", "reverse-stepi 3", "x/i $pc", "info record"]
    shown = in_gdb(core, *commands)
    position = int(re.search(r"At instruction (\d+)", shown)[1])
    assert counts(shown)[0] - position == 1000000 - 1 + 3


def test_the_prompt_widens_the_window_after_any_other_way_back(core):
    with Background(["trstub", "gdb", "--core", core, "-nx"]) as gdb:
        gdb.send("record goto begin\ninfo record\nquit\ny")
        assert int(gdb.expect(r"Recorded (\d+) instructions")[1]) > 1188000


def test_plain_gdb_is_told_how_much_it_has(core):
    shown = run(["gdb", "-nx", "-batch", "-ex", pipe_target(["--core", core]), "-ex",
                 "info record"], merge=True).stdout
    assert re.search(r"given the last 1000000 of 1\d{6} instructions .* --size", shown)
