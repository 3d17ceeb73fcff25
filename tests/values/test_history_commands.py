"""The history commands of `trstub gdb`, against GDB's own under `--no-values`."""

import re

import pytest
from harness import SOURCE, run

CALLS = "record function-call-history"
INSTRUCTIONS = "record instruction-history"
SHOWING = [
    CALLS, f"{CALLS} -", f"{CALLS} /c -", f"{CALLS} +", CALLS, f"{CALLS} /cli 1,100000",
    f"{CALLS} /i 5", f"{CALLS} -", f"{CALLS} -", f"{CALLS} /l 20,-3", f"{CALLS} 20,+3",
    f"{CALLS} 9,3", f"{CALLS} 999999", f"{CALLS} /x", f"{CALLS} 1,2 3",
    INSTRUCTIONS, f"{INSTRUCTIONS} /r -", f"{INSTRUCTIONS} /f -", f"{INSTRUCTIONS} /p +",
    f"{INSTRUCTIONS} 1,3000", "record goto end", f"{INSTRUCTIONS} /m", f"{INSTRUCTIONS} /s -",
    "info record", "record goto 9000", "info record", INSTRUCTIONS, CALLS, f"{CALLS} -",
    "stepi", "info record", f"{INSTRUCTIONS} -", "reverse-stepi 3", "info record",
    "record goto begin", "info record", "record goto end", "info record", "record btrace",
    "set record function-call-history-size 3", f"{CALLS} 7", CALLS,
    "record stop", "info record", CALLS, "record stop",
]

SIGNALLED = """
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>
long calls, total;
void handler(int signal) { calls++; }
int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
void add(long n) { total += n; }
int main(void) {
    int numbers[] = {5, 3, 9, 1, 7};
    signal(SIGURG, handler);
    raise(SIGURG);
    __rdtsc();
    qsort(numbers, 5, sizeof(int), compare);
    for (long i = 1; i <= 100; i++)
        add(i);
    return *(volatile int *)0;
}
"""


def session(options, commands, *subject):
    """Returns what each command printed."""
    words = [word for command in commands for word in ("-ex", "echo <next>", "-ex", command)]
    shown = run(["setarch", "-R", "trstub", "gdb", *options, "-nx", "-batch", *words, "--",
                 *subject], status=None, merge=True).stdout
    return shown.split("<next>")[1:]


@pytest.fixture
def program(build):
    return build("signalled.c", "-O0", "-static", text=SIGNALLED)


def comparable(command, text):
    if command.startswith(("record goto", "stepi", "reverse")):
        return None  # These show a frame, and so its variables.
    return re.sub(r"Recording format.*\n(Buffer size.*\n)?|\(Thread .*|Use the .*", "", text)


def test_each_command_prints_what_gdbs_own_does(program):
    ours, theirs = (session(options, ["continue", *SHOWING], program)[1:]
                    for options in ([], ["--no-values"]))
    assert "compare" in ours[5] and "handler" in ours[5]
    for command, one, other in zip(SHOWING, ours, theirs, strict=True):
        assert comparable(command, one) == comparable(command, other), command


def test_history_never_costs_the_variables(program):
    calls = session([], ["continue", f"{CALLS} /i 1,100000"], program)[1]
    first = re.findall(r"\tadd\tinst (\d+),", calls)[49]
    shown = session([], ["continue", f"record goto {first}", CALLS, "print total", "reverse-finish",
                         INSTRUCTIONS, "print i", "trstub backtrace"], program)
    assert "add (" in shown[1] and shown[3] == f"$1 = {49 * 50 // 2}\n" and shown[6] == "$2 = 50\n"


def test_bookmarks(program):
    shown = session([], ["break add if n == 10", "continue", "bookmark", "continue",
                         "tbreak add if n == 90", "reverse-continue", "bookmark", "goto-bookmark 1",
                         "print total", "goto-bookmark 2", "print total", "delete bookmark 1",
                         "info bookmarks", "goto-bookmark end", "print total"], program)
    assert "Saved bookmark 1 at" in shown[2]
    assert [shown[i] for i in (8, 10, 14)] == ["$1 = 45\n", "$2 = 4005\n", "$3 = 5050\n"]
    assert re.fullmatch(r" +2 +0x.*\n", shown[12])


def test_record_stop_drops_the_past_and_record_btrace_starts_another(program):
    shown = session([], ["tbreak add if n == 10", "continue", "reverse-finish", "record stop",
                         "print n", "tbreak add if n == 20", "continue", "record btrace",
                         "continue", "reverse-continue", "print total"], program)
    assert "all execution logs are deleted" in shown[3] and shown[4] == "$1 = 10\n"
    assert "No more reverse-execution history" in shown[9] and shown[10] == "$2 = 190\n"


def test_a_process_that_loses_its_values_shows_its_branches(build):
    shown = session([], ["break seen", "continue", f"{CALLS} /c -", "record goto 100",
                         "info record", "reverse-stepi", "info record"], build("inputs.c"),
                    "async_io")
    assert "async_io" in shown[2]
    assert "At instruction 100." in shown[4] and "At instruction 99." in shown[6]


def test_far_in_the_past_the_history_is_of_that_time(build):
    program = build("orders.c", text=(SOURCE / "examples/orders.c").read_text().replace(
        "int main(", "int first(") + """
        int main(void) { for (volatile long i = 0; i < 3000000; i++); return first(); }""")
    shown = session([], ["continue", "break main", "reverse-continue", f"{CALLS} -"], program)
    assert "__libc_start_call_main" in shown[3]
