"""`trstub record --from` gives the trace that recording the live run would have given."""

import os
import re
import shutil
import signal

import pytest
from harness import SOURCE, run
from harness.views import report


def trview(*words):
    return run(["trview", *words]).stdout


def replay(*options, status=0):
    return run(["trstub", "record", "--from", "saved", "-o", "replayed", *options], status=status)


def save(*argv, command=("record",), status=0):
    return run(["trstub", *command, "--values", "-o", "saved", "--", *argv], status=status)


def without_ids(text):
    return [line.partition("]")[2] for line in text.splitlines()]


def test_calls_and_probes_are_those_of_a_live_run(build):
    program = build(SOURCE / "examples/words.c")
    options = ["--no-time", "-A", "count_word@arg1/s", "-R", "read_word",
               "--probe", "printf arg1:string"]
    text = "to be or not to be\n"
    run(["trstub", "record", "-o", "live", *options, "--", program], input=text)
    run(["trstub", "record", "--values", "-o", "saved", "--", program], input=text)
    replay(*options)
    for view in ["replay", "-f", "tid"], ["events"]:
        live, replayed = (without_ids(trview(*view, name)) for name in ("live", "replayed"))
        assert len(live) > 1 and replayed == live
    assert "gaps         0" in trview("info", "replayed")
    replay("-F", "count_word")
    assert report("replayed")["count_word"]["calls"] == 6


@pytest.mark.parametrize("kind", ["clocks", "seeded", "timer"])
def test_a_probe_sees_what_the_program_printed(build, kind):
    printed = re.findall(r"seen (\d+)", save(build("inputs.c"), kind).stdout)
    replay("--probe", "seen value", "-E", "syscalls")
    events = trview("events", "replayed")
    assert re.findall(r"seen value=(\d+)", events) == printed
    assert re.findall(r'write.*"seen (\d+)', events) == printed
    assert report("replayed")["seen"]["calls"] == len(printed)
    threads = [re.findall(r"^thread \d+", trview("info", name), re.M)
               for name in ("saved", "replayed")]
    assert sorted(threads[0]) == sorted(threads[1])
    assert "debugger" not in trview("insns", "-n", "100000", "replayed")


LEAK = """#include <stdlib.h>
void *kept;
__attribute__((noipa)) void lose(void) { if (!malloc(24)) abort(); }
int main(void) { kept = malloc(100); free(malloc(7)); lose(); return 0; }
"""


def test_leaks_of_a_child_are_found_from_the_packed_file_alone(build):
    shutil.copy(build("leak.c", text=LEAK), "leak")
    run(["trstub", "record", "-o", "live", "--leaks", "malloc:free", "--", "./leak"])
    save("sh", "-c", "./leak; true")
    run(["trstub", "pack", "saved"])
    live = trview("leaks", "live")
    os.remove("leak")
    replay("--leaks", "malloc:free")
    assert "lose" in live
    for shown in live, trview("leaks", "--tid", "leak", "replayed"):
        assert re.search(r"24 bytes.*lose.*reachable.*100 bytes.*main", shown, re.S)


def test_a_filter_finds_its_functions_in_a_sysroot_or_in_the_packed_file(build):
    shutil.copy(build("leak.c", text=LEAK), "leak")
    save("./leak")
    os.renames("leak", "root/leak")
    assert "cannot open" in replay("--probe", "lose", status=2).stderr
    replay("-F", "lose", "--sysroot", "root")
    assert "lose" in trview("report", "--sysroot", "root", "replayed")
    run(["trstub", "pack", "--sysroot", "root", "saved"])
    replay("-F", "lose")
    assert report("replayed")["lose"]["calls"] == 1


def test_a_core_is_recorded_from_its_oldest_snapshot_to_its_crash(build):
    result = save(build("long_run.c"), 500, command=["run", "--window", "20ms"],
                  status=-signal.SIGSEGV)
    printed = re.findall(r"seen (\d+)", result.stdout)
    replay("--probe", "seen value do stacktrace", "--no-time")
    found = re.findall(r"seen value=(\d+)", trview("events", "replayed"))
    assert found and found == printed[-len(found):]
    assert "main" in trview("events", "replayed")
    assert re.search(r"SIGSEGV.*main", trview("history", "replayed"), re.S)


def test_what_a_replay_cannot_do_is_refused(build):
    save("true")
    assert "only syscalls" in replay("-E", "sched", status=2).stderr
    assert "no function 'mian'" in replay("--probe", "mian", status=None).stderr
    same = run(["trstub", "record", "--from", "saved", "-o", "saved"], status=2)
    assert "its own replay" in same.stderr and not os.path.exists("replayed")
    run(["trstub", "record", "-o", "saved", "--", "true"])
    assert "holds no values" in replay(status=1).stderr
