"""The history stays exact while code changes, the cache is recycled and signals storm."""

import re

import pytest

from harness import run

SOFT = ["--recorder", "soft"]
SAVING = {"core": ["run", *SOFT, "--snapshot-on", "exit"], "trace": ["record", *SOFT]}


@pytest.mark.parametrize("saving, case, values", [
    ("core", "mprotect_flips", range(100)),
    ("trace", "two_mappings_of_a_memfd", range(100)),
    ("core", "cache_fills_and_is_recycled", [old + i for old in range(16) for i in range(200)]),
], ids=["flips", "memfd", "recycled"])
def test_old_code_is_decoded_from_saved_bytes(build, saving, case, values):
    run(["trstub", *SAVING[saving], "-o", "saved", build("transparent/code.c", "-O1", "-lm"), case])
    # Generated code has no symbol, and each version of it is called three times.
    listing = run(["sh", "-c", "trview insns --no-source saved | grep -v -e '<' -e nop"]).stdout
    assert [int(value, 16) for value in re.findall(r"mov \$(\w+), %eax", listing)] == [
        value for value in values for _ in range(3)]


def test_a_storm_loses_no_instruction(build):
    calls, ticks = map(int, run(["trstub", "record", *SOFT, "--no-time", "-o", "saved",
                                 build("stormy.c")]).stdout.split())
    rows = run(["trview", "report", "saved"]).stdout.splitlines()[2:]
    report = {name: (int(own), int(count)) for _, own, count, name in map(str.split, rows)}
    assert report["on_tick"][1] == ticks and report["laps"][1] == calls
    # The two instructions that return from a handler count for the function that it interrupted.
    assert 0 <= report["laps"][0] - 502 * calls <= 2 * ticks
    assert re.search(r"gaps +0\n", run(["trview", "info", "saved"]).stdout)
