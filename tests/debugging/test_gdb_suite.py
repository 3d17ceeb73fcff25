"""GDB's own testsuite: trstub does at least as well as gdbserver, file by file.

gdb-suite.tsv has the counts of gdbserver 13.1 under GDB 13.1, and for gdb.btrace, which gdbserver
cannot run without Intel's hardware, those of a run with no failure. Only the quick files run unless
GDB_SUITE is "all", as 'make check-gdb-suite' sets it.
"""

import csv
import os
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, cpu_has, run
from harness.debugger import GDB

ALL = os.environ.get("GDB_SUITE") == "all"
IN_PROCESS_LIBRARY = Path("/usr/lib/libinproctrace.so")  # gdbserver's; five programs link it
LINK_IT = {"ftrace", "pending", "range-stepping", "trace-break", "trace-mt"}


def cases():
    with open(SOURCE / "tests" / "gdb-suite.tsv") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            # gdb.btrace expects a history that starts at its `record btrace`.
            modes = ["0"] if row["test"].startswith("gdb.btrace") else ["0", "1"] if ALL else ["1"]
            for record in modes if ALL or row["quick"] == "yes" else []:
                yield pytest.param(row, record, id=row["test"] + "-recorded" * int(record))


@pytest.mark.parametrize("expected, record", cases())
def test_as_good_as_gdbserver(expected, record):
    name = Path(expected["test"])
    if " 13." not in run([GDB[0], "--version"]).stdout.partition("\n")[0]:
        pytest.skip("the counts are for GDB 13 and its testsuite")
    if name.stem == "tsx" and not cpu_has("rtm"):
        pytest.skip("this CPU lacks RTM")
    env = {"TRSTUB_RECORD": record}
    if name.parent.name == "gdb.trace" and name.stem in LINK_IT:
        if not IN_PROCESS_LIBRARY.exists():
            pytest.skip("its program links a library of gdbserver's, which is not installed")
        env["GDB_SUITE_IPA"] = str(IN_PROCESS_LIBRARY)
    result = run([SOURCE / "tests" / "tools" / "gdb-suite", "-b", "native-extended-gdbserver",
                  "-t", "600", "-o", ".", BUILD / "trstub", name], env=env, status=None,
                 timeout=700)
    if result.returncode == 2:
        pytest.skip(result.stderr.strip())
    got = next(csv.DictReader(result.stdout.splitlines(), delimiter="\t"))
    assert got["cut"] == "0"
    assert int(got["pass"]) >= int(expected["pass"]) and int(got["fail"]) <= int(expected["fail"])
