"""`trstub origin`, against a program whose source says which way each value goes."""

import os
import re
import signal

import pytest
from harness import BUILD, SOURCE, Gdb, run

SCRIPTS = [f"source {BUILD}/gdb-scripts/trstub_gdb.py"]
MARKS = {number: mark[1] for number, line in
         enumerate((SOURCE / "tests/programs/origins.c").read_text().split("\n"), 1)
         if (mark := re.search(r"/\* mark: (\w+)", line))}
COMPUTED = "was computed by"

# For each way: the marked lines on the trail, and what its last hop says.
WAYS = {
    "copies": ("used copied assigned stored made", COMPUTED),
    "threads": ("used assigned produced made", COMPUTED),
    "input": ("used read", "0xdeadbeefdeadbeef came from the system call read"),
    "calls 1000000": ("used made", COMPUTED),
    "spills 100000": ("used multiplied", COMPUTED),
    "circling 100000": ("used nulled", COMPUTED),
    "signals": ("used made", COMPUTED),
    "shuffles": ("used made", COMPUTED),
    "strings": ("used made", COMPUTED),
    "remapped": ("used remapped made", COMPUTED),
    "fresh": ("used mapped", "came from the system call mmap"),
    "jump": ("made", COMPUTED),
    "smash": ("copied filled", COMPUTED),
    "spoilt 1000000": ("used spoilt", COMPUTED),
    "indexed": ("", "`shl $0x20"),
    "divide": ("subtracted", COMPUTED),
    "initial": ("used", "<untouched> = 0x77 was already there"),
}


def program(build, level="-O2"):
    return build("origins.c", level, "-pthread", "-fno-stack-protector")


def live(path, way):
    gdb = Gdb(path, stub=["--values"], args=way.split(), before=SCRIPTS)
    gdb("continue")
    return gdb


def marks_on(trail):
    lines = map(int, re.findall(r"origins\.c:(\d+)", trail))
    return " ".join(dict.fromkeys(MARKS[line] for line in lines if line in MARKS))


def check(trail, way):
    marks, ending = WAYS[way]
    assert marks_on(trail) == marks
    assert ending in re.search(r"origin: .*", trail)[0]


@pytest.mark.parametrize("way", WAYS)
def test_a_fault_is_followed_to_its_origin(build, way):
    with live(program(build), way) as gdb:
        trail = gdb("trstub origin")
        check(trail, way)
        assert "No more" not in trail
        assert len(set(re.findall(r"thread (\d+)", trail))) == (3 if way == "threads" else 1)


def test_the_very_round_of_a_hot_loop_is_found(build):
    with live(program(build), "hot 30000000") as gdb:
        lea = re.search(r"`lea 0x8\(%(\w+)\)", gdb("trstub origin -go"))
        assert gdb.value(f"${lea[1]}") == 30000000


def test_code_that_is_not_optimized(build):
    with live(program(build, "-O0"), "copies") as gdb:
        check(gdb("trstub origin"), "copies")


@pytest.mark.parametrize("command", ["run", "record"])
def test_a_saved_file(build, command):
    run(["trstub", command, "--values", "-o", "saved", "--", program(build), "threads"],
        status=-signal.SIGSEGV)
    with Gdb(program(build), target="target remote | trstub --core saved", before=SCRIPTS) as gdb:
        for _ in range(2):
            check(gdb("trstub origin"), "threads")


def test_a_recording_that_ends_in_the_handler_of_its_fault(build):
    program = build("long_run.c")
    run(["trstub", "record", "--values", "-o", "saved", "--", program, 0, "caught"],
        status=-signal.SIGABRT)
    with Gdb(program, target="target remote | trstub --core saved", before=SCRIPTS) as gdb:
        before = gdb("backtrace")
        assert re.search(r"origin: .*<target> = 0x0.*\n.*spoil at", gdb("trstub origin"))
        assert gdb("backtrace") == before and "give_up" in before


def test_a_store_from_long_before_the_crash_is_found_in_the_core(build):
    tenths = int(10 * float(os.environ.get("TRSTUB_ORIGIN_SECONDS", 0.5)))
    run(["trstub", "run", "--values", "-o", "saved", "--", program(build), "long_ago", tenths],
        status=-signal.SIGSEGV)
    with Gdb(program(build), target="target remote | trstub --core saved", before=SCRIPTS) as gdb:
        assert marks_on(gdb("trstub origin")) == "used produced made"
        gdb("watch -l long_ago::record.pointer", "reverse-continue")
        assert MARKS[int(re.search(r"Line (\d+)", gdb("info line *$pc"))[1])] == "produced"


def test_ctrl_c_ends_the_search_and_comes_back(build):
    with live(program(build), "calls 30000000") as gdb:
        before = gdb("info registers rip rsp rdi")
        gdb.send("trstub origin")
        gdb.expect("#1 ")
        assert "origin:" not in gdb.interrupt()
        assert gdb("info registers rip rsp rdi") == before


def test_expressions_and_where_the_user_is_left(build):
    with live(program(build), "variables") as gdb:
        gdb("frame function variables")
        before = gdb("frame", "info registers")
        assert marks_on(gdb("trstub origin pointer")) == "made"
        assert "came from the system call tgkill" in gdb("frame 0", "trstub origin $eax")
        assert "does not stand at a bad pointer" in gdb.attempt("trstub origin")
        gdb("frame function variables")
        assert "neither in memory nor in" in gdb.attempt("trstub origin pointer + 1")
        assert "No symbol" in gdb.attempt("trstub origin nothing")
        assert "Cannot access memory" in gdb.attempt("trstub origin *pointer")
        assert marks_on(gdb("trstub origin flags.high")) == "flagged"
        assert "was already there" in gdb("trstub origin seed")
        assert gdb("frame", "info registers") == before
        gdb("trstub origin -go pointer")
        assert gdb("info symbol $pc").startswith("make + ")
        assert "SIGTRAP" in gdb("continue")


def test_the_program_goes_on_afterwards(build):
    with live(program(build), "copies") as gdb:
        gdb("trstub origin")
        assert gdb.value("$_siginfo.si_signo") == signal.SIGSEGV
        assert "terminated with signal SIGSEGV" in gdb("continue", "continue")


def test_a_process_without_values_is_refused(build):
    with Gdb(program(build), before=SCRIPTS) as gdb:
        assert "has no values" in gdb.attempt("trstub origin")
