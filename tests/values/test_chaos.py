"""--chaos, against races that a program almost never loses by itself."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import Gdb, gdb_batch, run

# Set this to run each race that often without trstub first.
RUNS_ALONE = int(os.environ.get("TRSTUB_RACES_ALONE", 0))
RACES = {"lost-update": signal.SIGABRT, "unlocked-gap": signal.SIGSEGV, "deadline": signal.SIGABRT}


@pytest.fixture
def races(build):
    return build("races.c", "-O2", "-pthread")


def run_until_it_fails(*argv):
    for _ in range(200):
        status = run(["trstub", *argv], status=None).returncode
        if status:
            return status
    pytest.fail("200 runs have passed")


@pytest.mark.parametrize("race", RACES)
def test_a_rare_race_is_caught_and_replays(races, race):
    failures = sum(subprocess.call([races, race]) != 0 for _ in range(RUNS_ALONE))
    assert failures * 1000 < max(RUNS_ALONE, 1)
    assert run_until_it_fails("record", "--chaos", "-o", "saved", "--", races, race) == -RACES[race]
    run(["trstub", "check", "saved"])
    if race == "lost-update":
        with Gdb(races, target="target remote | trstub --core saved") as gdb:
            assert gdb.value("counter") == 1


def test_a_core_has_the_race(races):
    run_until_it_fails("run", "--chaos", "-o", "saved", "--", races, "lost-update")
    run(["trstub", "check", "saved"])


def test_gdb_steps_and_goes_back_among_uneven_turns(races):
    output = gdb_batch(races, "break add_one", "continue", "delete", "stepi 20", "break exit",
                       "break abort", "continue", "watch counter", "reverse-continue",
                       args=["lost-update"], stub=["--chaos"])
    assert "Old value" in output


def test_a_correct_program_stays_correct():
    Path("numbers").write_text("".join(f"{n * 7919 % 140009}\n" for n in range(140000)))
    argv = ["sort", "--parallel=2", "-n", "-o", "sorted", "numbers"]
    run(["trstub", "record", "--chaos", "-o", "saved", "--", *argv])
    numbers = [int(line) for line in Path("numbers").read_text().split()]
    assert Path("sorted").read_text().split() == [str(n) for n in sorted(numbers)]
    run(["trstub", "check", "saved"])


def test_chaos_is_refused_without_values(races):
    result = run(["trstub", "gdb", "--chaos", "--no-values", "--", races], status=2)
    assert "leave out --no-values" in result.stderr
