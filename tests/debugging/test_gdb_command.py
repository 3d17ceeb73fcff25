"""trstub gdb, in batch mode and on a terminal."""

import os
import re

import pytest
from harness import Background, run
from harness.debugger import GDB
from harness.processes import TERMINAL

START = ["trstub", "gdb", "--gdb", GDB[0], "-nx"]


@pytest.fixture
def program(build):
    return build("debuggee.c")


def batch(*commands, subject, **options):
    words = [word for command in commands for word in ("-ex", command)]
    return run([*START, "-batch", *words, *subject], merge=True, **options).stdout


def test_gdb_starts_connected_and_recording_and_leaves_nothing(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    shown = batch("break done", "continue", "break visit", "reverse-continue", "info record",
                  "monitor status", "shell echo ---; ls $TMPDIR/*; echo ---",
                  subject=["--no-values", "--size=64k", "--", program], env={"TMPDIR": str(folder)})
    assert "visit (n=<unavailable>)" in shown and "Buffer size: 64kB" in shown
    assert "---\n---" in shown and not os.listdir(folder)


def test_run_starts_again_with_the_same_arguments_and_records(program):
    shown = batch("break done", "continue", "run", "print counter", "info record",
                  subject=["--", program, "sum", 3])
    assert "= 6\n" in shown and re.search(r"Recorded \d{4,} instructions", shown)


def test_the_exit_status_is_gdbs(program):
    batch("quit 7", subject=["--", program], status=7)


def test_attaching(program):
    with Background([program, "blocked"]) as process:
        process.expect("waiting")
        shown = batch("set var go = 1", "break done", "continue", "break visit", "reverse-continue",
                      subject=["--pid", process.pid])
        assert "visit (n=4)" in shown and process.wait() == 0


def test_a_missing_gdb_is_explained(program):
    assert "install GDB" in run(["trstub", "gdb", "--gdb", "no-such-gdb", "--", program],
                                status=1).stderr


def test_the_program_reads_and_writes_the_terminal(program):
    with Background([*TERMINAL, *START, "--", program, "echo"], env={"TERM": "dumb"}) as terminal:
        terminal.expect(r"\(gdb\) ")
        terminal.send("continue")
        terminal.expect("is no packet")
        terminal.send("typed")
        terminal.expect(r"input <typed>(.|\n)*about to exit(.|\n)*\(gdb\) ")
        terminal.send("continue")
        terminal.expect(r"exited with code 03(.|\n)*\(gdb\) ")
        terminal.send("quit")
        assert terminal.wait() == 0


def test_ctrl_c_on_the_terminal_stops_the_program_once(program):
    with Background([*TERMINAL, *START, "--", program, "spin"], env={"TERM": "dumb"}) as terminal:
        terminal.expect(r"\(gdb\) ")
        terminal.send("continue")
        terminal.expect("waiting")
        terminal.process.stdin.write(b"\3")
        terminal.expect(r"received signal SIGINT(.|\n)*\(gdb\) ")
        terminal.process.stdin.write(b"\3")
        terminal.expect(r"Quit(.|\n)*\(gdb\) ")
        terminal.send("set var go = 1")
        terminal.expect(r"\(gdb\) ")
        terminal.send("continue")
        assert "about to exit" in terminal.expect(r"(.|\n)*\(gdb\) ")[0]
        terminal.send("continue")
        assert "exited normally" in terminal.expect(r"(.|\n)*\(gdb\) ")[0]


def test_the_stub_alone_on_a_terminal_says_how_to_start_it(program):
    with Background([*TERMINAL, "trstub", program]) as terminal:
        assert terminal.wait() == 2 and f"trstub gdb -- {program}" in terminal.output


def test_a_program_served_over_tcp_gets_the_stubs_terminal(program):
    with Background([*TERMINAL, "trstub", ":0", program, "echo"]) as terminal:
        port = terminal.expect(r"Listening on port (\d+)\s")[1]
        terminal.send("typed")
        run([*GDB, "-batch", "-ex", f"target remote :{port}", "-ex", "continue", program])
        terminal.expect("input <typed>")
