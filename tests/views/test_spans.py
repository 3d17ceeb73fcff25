"""Views that skip or sum spans of a run, against the same views when they read every block.

With --inlines a reader takes each block in turn. The programs here have no debug information, so
that option changes nothing else.
"""

import os
import re
import struct
from pathlib import Path

import pytest

from harness import Background, run
from harness.views import need, record, trview, trview_json

LUA = """
local numbers = {}
for i = 1, 700 do numbers[i] = string.format("%x", i * 7919 % 1009) end
table.sort(numbers, function(a, b) return a < b end)
for i = 1, 50 do pcall(error, coroutine.wrap(function() coroutine.yield(i) end)()) end
"""

BLOCKS_CHUNK = b"\xc1TRC\x0b\x00"
SUMS = ("-f", "+insns,self-insns,total-avg,self-avg,size")
VIEWS = [
    ("report", "--json", *SUMS),
    ("report", "--json", "-f", "all", "-t", "300"),
    ("report", "--json", "--by", "module", "-D", "4"),
    ("graph", "--json", "--on-cpu"),
    ("export", "--format", "folded", "-H", "work", "-N", "use_*"),
    ("replay", "-F", "handler", "-F", "fclose", "-f", "+time,insns"),
    ("replay", "-C", "*alloc", "-D", "3"),
]


def record_spans(choice, build, tmp_path_factory, rounds):
    name, *options = choice.split()
    if name == "lua":
        need("lua5.4")
        command = ["lua5.4", "-e", f"for round = 1, {rounds} do {LUA} end"]
    else:
        command = [build("calls/medley.cc", "-O2", "-g0"), str(600 * rounds)]
    path = tmp_path_factory.mktemp("spans") / "trace"
    run(["trstub", "record", *options, "-o", path, "--", *command])
    assert len(re.findall(BLOCKS_CHUNK, path.read_bytes())) > 2, "too short to have spans"
    return path


@pytest.fixture(scope="module", params=["medley", "medley --no-time", "lua"])
def trace(request, build, tmp_path_factory):
    return record_spans(request.param, build, tmp_path_factory, 1)


def range_of(trace, unit, percent, part):
    info = trview_json("info", trace)
    total, suffix = (info["duration_ns"], "ns") if unit == "time" else (
        info["threads"][0]["instructions"], "")
    start = total * percent // 100
    return f"{start}{suffix}~{start + total // part}{suffix}"


def check(*words):
    fast, slow = trview(*words), trview(*words, "--inlines")
    assert (fast.stdout, fast.stderr) == (slow.stdout, slow.stderr)
    return fast.stdout


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_a_view_is_the_same_as_from_every_block(trace, view):
    check(*view, trace)


@pytest.mark.parametrize("unit", ["time", "instructions"])
def test_a_range_is_the_same_as_from_every_block(trace, unit):
    wide, narrow = (range_of(trace, unit, 70, part) for part in (5, 200))
    assert '"calls"' in check("report", "--json", *SUMS, "-r", wide, trace)
    check("replay", "-f", "+time,insns", "-r", narrow, trace)
    chart = ("timeline", "-r", wide, trace)
    assert trview_json(*chart) == trview_json(*chart, "-N", "nothing", "--inlines")


@pytest.fixture(scope="module", params=["medley", "medley --no-time", "lua"])
def long_trace(request, build, tmp_path_factory):
    """Most of its pieces lie outside a narrow range, and are read only for their open calls."""
    return record_spans(request.param, build, tmp_path_factory, 3)


@pytest.mark.parametrize("unit, percent", [("time", 90), ("instructions", 35)])
def test_a_narrow_range_of_a_longer_run_is_the_same(long_trace, unit, percent):
    narrow = range_of(long_trace, unit, percent, 1000)
    check("replay", "-f", "+time,insns", "-r", narrow, long_trace)
    # A pattern that matches only outside the range must bring no warning.
    check("graph", "--json", "-N", "realloc", "-N", "fclose", "-H", "handler", "-H", "nothing",
          "-r", narrow, long_trace)


def test_sums_inside_libraries_are_those_of_single_calls(trace):
    """libc may have debug information, so here it is the column of maxima that stops summing."""
    words = ("report", "--nest-libcall", trace, "-f")
    single = trview_json(*words, SUMS[1] + ",self-max")["rows"]
    for row in single:
        del row["self-max"]
    assert trview_json(*words, SUMS[1])["rows"] == single


def test_one_cpu_gives_what_several_give(trace):
    words = ("graph", "--json", "--nest-libcall", trace)
    alone = run(["taskset", "-c", str(min(os.sched_getaffinity(0))), "trview", *words])
    assert alone.stdout == trview(*words).stdout


def test_counts_from_summaries_are_those_of_every_block(trace):
    """A pattern that matches nothing makes the timeline read each block."""
    exact = trview_json("timeline", "-N", "nothing", trace)
    assert trview_json("timeline", trace) == exact
    assert trview_json("info", trace)["threads"][0]["instructions"] == (
        exact["threads"][0]["instructions"])


def test_damage_shows_although_the_piece_has_a_summary(build):
    record(build("calls/work.c"), "27")
    data = bytearray(Path("trstub.trace").read_bytes())
    starts = [match.start() for match in re.finditer(BLOCKS_CHUNK, data)]
    # The fields of a piece with a summary are the longest.
    start = max(starts, key=lambda at: struct.unpack_from("<I", data, at + 8))
    data[start + 28 + struct.unpack_from("<I", data, start + 8)[0] + 50] ^= 1
    Path("damaged").write_bytes(data)
    whole, damaged = (trview_json("info", name)["threads"][0]
                      for name in ("trstub.trace", "damaged"))
    assert (whole["gaps"], damaged["gaps"]) == (0, 1)
    assert damaged["instructions"] < whole["instructions"]


def test_the_shell_reuses_what_it_has_computed(build):
    """The file is emptied under the shell, which can then answer only from what it has kept."""
    record(build("calls/work.c"), "15")
    commands = ["report -F fib -N nothing", "graph", "report --by line", "report -f +self-p99"]
    again = [f"{commands[0]} -s calls", "export --format folded", *commands[2:]]
    wanted = [trview(*command.split()) for command in again]
    with Background(["trview", "trstub.trace"]) as shell:
        for command in [*commands, "first"]:
            shell.send(command)
        shell.expect("no command 'first'")
        os.truncate("trstub.trace", 0)
        for command, result in zip(again, wanted):
            shell.send(command)
            shell.expect(re.escape(result.stdout + result.stderr))
        shell.send("report -D 1")
        shell.expect("is damaged")


def test_bars_from_summaries_are_within_a_step_of_the_exact_ones(build):
    # The sleep makes the run long enough for its summaries to be finer than the chart.
    record("sh", "-c", f"{build('calls/medley.cc', '-O2', '-g0')} 6000; sleep 0.5")
    rough, exact = (trview("timeline", "--tid", "medley", *words, env={"LC_ALL": "C"})
                    .stdout.splitlines()[1].split("|") for words in ([], ["-N", "nothing"]))
    assert rough[0] == exact[0]
    steps = " _.:-=+*#@"
    assert all(abs(steps.index(a) - steps.index(b)) <= 1 for a, b in zip(rough[1], exact[1]))

    rough, exact = (trview_json("timeline", "--tid", "medley", *words)["threads"][0]
                    for words in ([], ["-N", "nothing"]))
    rough_chart, exact_chart = rough.pop("chart"), exact.pop("chart")
    assert rough == exact
    assert rough_chart == pytest.approx(exact_chart, abs=max(exact_chart) / 20)
