"""Hot calls share a time stamp only where nothing slow can lie between them."""

import re

from harness.views import record, report, trview

LAPS = 1_000_000


def stamps_for_each_lap(program, mode):
    record(program, mode, LAPS)
    calls = report("-F", "main")
    assert calls["store" if mode == "store" else "either"]["calls"] == LAPS
    return trview("packets").stdout.count("  time ") / LAPS


def test_quick_calls_share_a_stamp(build):
    assert stamps_for_each_lap(build("small_calls.c", "-O1"), "quick") < 4  # of nearly 8


def test_a_stamp_parts_the_memory_accesses_of_two_functions(build):
    assert stamps_for_each_lap(build("small_calls.c", "-O1"), "store") >= 2


def test_a_quick_path_takes_over_the_stamp_before_it(build):
    """Each lap has eight calls and returns, and four stretches that touch memory."""
    record(build("small_calls.c", "-O1"), "wrapped", LAPS)
    assert report("-F", "main")["store"]["calls"] == 2 * LAPS
    assert 4 <= trview("packets").stdout.count("  time ") / LAPS < 5.5


def test_a_hot_loop_is_unrolled(build):
    record(build("small_calls.c", "-O1"), "loop", 2 * LAPS)
    assert trview("packets").stdout.count("  enter ") < 1.5 * LAPS


def test_sharing_stamps_changes_no_count(build):
    def counts(*options):
        record(build("small_calls.c", "-O1"), "quick", LAPS, options=options)
        return {name: (row["calls"], row["self-insns"])
                for name, row in report("-f", "calls,self-insns").items()
                if re.fullmatch("quick|either", name)}

    timed = counts()
    assert len(timed) == 2 and timed == counts("--no-time")
