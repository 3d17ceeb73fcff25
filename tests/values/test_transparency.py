"""With values, each case of programs/transparent ends as it does alone, and replays to that end."""

import os
import re

import pytest
from harness import PROGRAMS, SOURCE, gdb_batch, run
from harness.transparency import SKIPPED

ALL = os.environ.get("TRSTUB_ALL_VALUES") == "1"
RECORD = ["trstub", "record", "--values", "-o", "saved", "--"]
CASE = re.compile(r"^CASE\((\w+)\)", re.M)
# GDB takes the SIGTRAP that these raise for its own.
TRAPS = {"own_breakpoints", "own_trap_flag", "ignored_traps_stay_ignored"}
# These have failed with values alone, or have trstub write to their memory, and so always run.
ALWAYS = {"long_transfers_are_not_cut_short", "filter_is_put_on_every_thread",
          "handler_that_jumps_out", "write_at_the_file_size_limit",
          "reset_is_left_for_the_next_call",
          "long_messages", "long_message_is_received_up_to_a_descriptor", "long_sendfile",
          "long_getrandom",
          "transfers_end_at_the_sockets_timeout"}
CASES = [pytest.param(source.name, name, id=f"{source.stem}-{name}")
         for source in sorted((PROGRAMS / "transparent").glob("*.c"))
         for index, name in enumerate(CASE.findall(source.read_text()))
         if name not in TRAPS and (ALL or index % 12 == 0 or name in ALWAYS)]


def run_alone(build, source, name):
    env = {f"{which}_LIBRARY": str(build("answer.c", "-shared", "-fPIC",
                                         text=f"int answer(void) {{ return {answer}; }}"))
           for which, answer in (("FIRST", 1), ("SECOND", 2))}
    program = build(f"transparent/{source}", "-O1", "-lm")
    alone = run([program, name], status=None, env=env)
    if alone.returncode == SKIPPED:
        pytest.skip(f"this machine lacks: {alone.stdout.strip()}")
    return program, env, alone


@pytest.mark.parametrize("source, name", CASES)
def test_case(build, source, name):
    program, env, _ = run_alone(build, source, name)
    shown = gdb_batch(program, "handle all SIGINT nostop noprint pass",
                      "continue", "reverse-stepi", "continue", "continue",
                      args=[name], stub=["--values"], env=env, status=None)
    assert "departed" not in shown and "replayer" not in shown
    assert "exited normally" in shown
    listed = f"`{name}`" in (SOURCE / "docs/limits.md").read_text()
    assert re.search("not its values.*|$", shown)[0] == "" or listed, "limits.md must list it"


@pytest.mark.parametrize("source, name", CASES)
def test_case_in_a_recording(build, source, name):
    """`record --values` keeps no history, and so translates code in a way of its own."""
    program, env, alone = run_alone(build, source, name)
    recorded = run([*RECORD, program, name], env=env)
    assert recorded.stdout == alone.stdout
    if f"`{name}`" not in (SOURCE / "docs/limits.md").read_text():
        run(["trstub", "check", "saved"])


@pytest.mark.parametrize("prefix", [RECORD, ["trstub", "run", "--values", "--"]])
def test_wild_branches_fault_at_the_branch(build, prefix):
    program = build("wild_branches.c", "-O1")
    alone = run([program]).stdout
    assert alone.count("pc +0") == 40
    assert run([*prefix, program]).stdout == alone


def test_no_thread_runs_a_jump_of_the_vdso_that_is_half_put_back(build):
    env = {"LD_PRELOAD": str(build("tears_writes.c", "-shared", "-fPIC"))}
    result = run(["trstub", "run", "--values", "--", build("calls_changing_vdso.c", "-O1")],
                 env=env, status=None)
    if result.returncode == SKIPPED:
        pytest.skip("the vDSO has no room for jumps, or the kernel has no seccomp filters")
    assert "tore a jump" in result.stderr
    assert (result.returncode, result.stdout) == (0, "the clocks agree\n")
