"""Views that skip or sum spans of a run, against the same views when they read every block.

With --inlines a reader takes each block in turn. The programs here have no debug information, so
that option changes nothing else.
"""

import os

import pytest

from harness import run
from harness.views import need, trview, trview_json

LUA = """
local numbers = {}
for i = 1, 700 do numbers[i] = string.format("%x", i * 7919 % 1009) end
table.sort(numbers, function(a, b) return a < b end)
for i = 1, 50 do pcall(error, coroutine.wrap(function() coroutine.yield(i) end)()) end
"""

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


@pytest.fixture(scope="module", params=["medley", "medley --no-time", "lua"])
def trace(request, build, tmp_path_factory):
    name, *options = request.param.split()
    if name == "lua":
        need("lua5.4")
        command = ["lua5.4", "-e", LUA]
    else:
        command = [build("calls/medley.cc", "-O2", "-g0"), "600"]
    path = tmp_path_factory.mktemp("spans") / "trace"
    run(["trstub", "record", *options, "-o", path, "--", *command])
    return path


def check(*words):
    fast, slow = trview(*words), trview(*words, "--inlines")
    assert (fast.stdout, fast.stderr) == (slow.stdout, slow.stderr)
    return fast.stdout


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_a_view_is_the_same_as_from_every_block(trace, view):
    check(*view, trace)


@pytest.mark.parametrize("unit", ["time", "instructions"])
def test_a_range_is_the_same_as_from_every_block(trace, unit):
    info = trview_json("info", trace)
    total, suffix = (info["duration_ns"], "ns") if unit == "time" else (
        info["threads"][0]["instructions"], "")
    start = total * 7 // 10
    wide, narrow = (f"{start}{suffix}~{start + total // part}{suffix}" for part in (5, 200))
    assert '"calls"' in check("report", "--json", *SUMS, "-r", wide, trace)
    check("replay", "-f", "+time,insns", "-r", narrow, trace)
    check("timeline", "--json", "-r", wide, trace)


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
