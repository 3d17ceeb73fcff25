"""GDB's own tests of reverse debugging, with the stub going backwards in place of GDB's recorder.

gdb-reverse.tsv has the counts to reach under GDB 13.1. Its one failure demands a question that only
`record full` asks. Only a few files run unless GDB_SUITE is "all".
"""

import csv
import os
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, run
from harness.debugger import GDB

QUICK = ("step-reverse", "watch-reverse", "solib-reverse")
with open(Path(__file__).with_name("gdb-reverse.tsv")) as table:
    ROWS = [pytest.param(row, id=Path(row["test"]).stem)
            for row in csv.DictReader(table, delimiter="\t")
            if os.environ.get("GDB_SUITE") == "all" or Path(row["test"]).stem in QUICK]


@pytest.mark.parametrize("expected", ROWS)
def test_gdb_reverse(expected):
    if " 13." not in run([GDB[0], "--version"]).stdout.partition("\n")[0]:
        pytest.skip("the counts are for GDB 13 and its testsuite")
    result = run([SOURCE / "tests/tools/gdb-suite", "-r", "-b", "native-extended-gdbserver",
                  "-t", "600", "-o", ".", BUILD / "trstub", expected["test"]],
                 env={"TRSTUB_VALUES": "1"}, status=None, timeout=700)
    if result.returncode == 2:
        pytest.skip(result.stderr.strip())
    got = next(csv.DictReader(result.stdout.splitlines(), delimiter="\t"))
    assert got["cut"] == "0"
    assert int(got["pass"]) >= int(expected["pass"]) and int(got["fail"]) <= int(expected["fail"])
