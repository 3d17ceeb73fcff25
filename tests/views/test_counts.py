"""A call counts once, however many parts it comes in, and each fiber has a stack of its own."""

import collections
import json
import re
import sys
from pathlib import Path

import pytest

from harness import BUILD, PROGRAMS, run
from harness.views import crash, need, record, report, trview


def counts(*args):
    return {name: row["calls"] for name, row in report(*args).items()}


def export(format, *args):
    return trview("export", "--format", format, *args).stdout


def stacks(*args):
    return {line.rsplit(" ", 1)[0] for line in export("folded", *args).splitlines()}


def assert_every_view_counts(expected):
    def add_graph(node, found):
        found[node["name"]] += node["calls"]
        for child in node["children"]:
            add_graph(child, found)
        return found

    def summed(pairs):
        found = collections.Counter()
        for name, number in pairs:
            found[name] += int(number)
        return found

    script = "import trstub; print(*(c.name for c in trstub.Trace('trstub.trace').calls()))"
    events = json.loads(export("chrome"))["traceEvents"]
    views = {
        "report": counts(),
        "graph": add_graph(json.loads(trview("graph", "--json").stdout)["graph"], summed([])),
        "replay": collections.Counter(re.findall(r"([\w.]+)\(\)", trview("replay").stdout)),
        "chrome": collections.Counter(event["name"] for event in events if event["ph"] == "B"),
        "lcov": summed(pair[::-1] for pair in re.findall(r"FNDA:(\d+),(.*)", export("lcov"))),
        "callgrind": summed(re.findall(r"cfn=\(\d+\) (.*)\ncalls=(\d+)", export("callgrind"))),
    }
    for module in BUILD.glob("gdb-scripts/trstub*.so"):
        result = run([sys.executable, "-c", script], env={"PYTHONPATH": str(module.parent)},
                     status=None)
        if "ASan" not in result.stderr and "__asan" not in result.stderr:
            views["python"] = collections.Counter(result.stdout.split())
    for view, found in views.items():
        assert {name: found[name] for name in expected} == expected, view


FIBER_CALLS = {"main": 1, "ping": 1, "pong": 1, "pause_fiber": 8, "woken": 8, "transfer": 20}


@pytest.mark.parametrize("how", ["swapcontext", "return", "jump", "longjmp"])
def test_each_fiber_has_its_own_stack(build, how):
    record(build("calls/fibers.c", "-O2", "-U_FORTIFY_SOURCE"), how, options=["--no-time"])
    assert_every_view_counts(FIBER_CALLS)
    woken = re.findall(r"(\w+);pause_fiber;woken ", export("folded"))
    assert sorted(woken) == ["ping", "pong"]
    assert "hit 3" in trview("graph", "-F", "ping", "trstub.trace", "woken").stdout
    assert not [stack for stack in stacks() if re.search(";(main|ping|pong)", stack)]


def test_the_parts_of_a_call_are_measured_as_one(build):
    record(build("calls/fibers.c", "-O2", "-U_FORTIFY_SOURCE"), options=["--no-time"])
    row = report("-f", "all")["ping"]
    assert row["total"] == row["total-min"] == row["total-max"] == row["total-avg"]
    events = json.loads(export("chrome"))["traceEvents"]
    last = max(event["ts"] for event in events if event["name"] == "woken")
    assert counts("-r", f"{round(last * 1000)}~")["pong"] == 1


def test_fibers_count_once_when_filtered_while_recording(build):
    record(build("calls/fibers.c", "-O2", "-U_FORTIFY_SOURCE"), options=["-N", "prepare"])
    assert counts().items() >= FIBER_CALLS.items()


FAMILY = """
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
void *serve(void *unused) { return unused; }
int split(int by_vfork) {
    if (by_vfork && !vfork()) _exit(0);
    int child = fork();
    while (child && wait(0) > 0) {}
    return child;
}
int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, serve, 0);
    pthread_join(thread, 0);
    split(1), split(0), serve(0);
}
"""


def test_a_child_does_not_count_the_calls_that_it_inherits(build):
    program = build("family.c", text=FAMILY)
    record(program)
    assert_every_view_counts({"main": 1, "split": 3, "serve": 5})
    assert (counts()["fork"], counts()["vfork"]) == (3, 1)
    assert counts(record(program, options=["-N", "wait"]))["main"] == 1


INLINED = """
#include <stdlib.h>
#include <string.h>
void *(*volatile allocate)(size_t) = malloc;
volatile long rounds = 100, sink;
static inline long *fresh(void) {
    long *block = allocate(64);
    if (block) memset(block, 0, 64);
    return block;
}
static inline long digits(long number) {
    long count = 0;
    do count += sink + 1; while (number /= 10);
    return count;
}
static inline long both(long number) { return digits(number) * 7 + digits(number * number); }
__attribute__((noinline)) long *make(long value) {
    long *block = fresh();
    if (block) block[3] = value;
    return block;
}
int main(void) {
    for (long i = 0; i < rounds; i++) free(make(both(i) + i));
}
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inlined_calls_count_as_they_do_unoptimised(compiler):
    need(compiler)
    Path("inlined.c").write_text(INLINED)
    run([compiler, "-g", "-O2", "-o", "inlined", "inlined.c"])
    found = counts(record("./inlined"), "--inlines")
    assert [found[name] for name in ("fresh", "both", "digits", "make")] == [100, 100, 200, 100]


@pytest.fixture
def goroutines(tmp_path_factory):
    need("go")
    cache = tmp_path_factory.getbasetemp() / "go-cache"
    run(["go", "build", "-o", "goroutines", PROGRAMS / "calls/goroutines.go"],
        env={"GOCACHE": str(cache), "GOTOOLCHAIN": "local"})


def test_the_history_of_a_go_program_folds_its_library(goroutines):
    core = crash("./goroutines", "fall", options=["--snapshot-on", "main.fail", "--max-snapshots",
                                                  "5"], env={"GOMAXPROCS": "1"})
    text = trview("history", "-n", "200", f"{core}.5").stdout.split("\n\n")[0]
    assert re.search(r"^> main.main\b(.*\n)+ +main.used .*\n> +main.fail", text, re.M)
    assert "fmt.Sprint" in text
    assert not re.search(r"doPrint|runtime\.(schedule|mallocgc|convT)", text)


@pytest.mark.parametrize("threads", ["1", "2"])
def test_goroutines(goroutines, threads):
    run(["trstub", "record", "-o", "trstub.trace", "./goroutines"], env={"GOMAXPROCS": threads})
    found = collections.Counter()
    waiting = [(json.loads(trview("graph", "--json").stdout)["graph"], set())]
    for node, above in waiting:
        found[node["name"]] += node["calls"]
        path = above | {node["name"]}
        assert len(path & {"main.main", "main.produce", "main.consume", "runtime.schedule"}) <= 1
        assert "main.used" not in path or "main.consume" in path
        waiting += [(child, path) for child in node["children"]]
    expected = {"main": 1, "produce": 4, "consume": 4, "made": 200, "used": 200, "deep": 400,
                "survive": 4}
    assert {name: found[f"main.{name}"] for name in expected} == expected
    if threads == "1":
        assert "FNDA:400,main.deep\n" in export("lcov", "-F", "main.deep")


NO_SYMBOLS = """
#include <stdio.h>
#include <stdlib.h>
int order(const void *a, const void *b) { return a < b; }
void say(void) { printf("%d\\n", 1); }
void job(int *nowhere) {
    char *block = realloc(calloc(1, 16), 1 << 20);
    qsort(block, 2, 1, order);
    say();
    free(block);
    if (nowhere) *nowhere = 1;
}
int main(int argc, char **argv) { job(0); job(argc > 1 ? (int *)8 : 0); }
"""


def test_code_with_no_symbols_does_not_close_its_callers():
    need("musl-gcc")
    Path("bare.c").write_text(NO_SYMBOLS)
    run(["musl-gcc", "-g", "-o", "bare", "bare.c"])
    found = counts(record("./bare"))
    assert [found[name] for name in ("main", "job", "say", "free")] == [1, 2, 2, 2]
    assert all("main;job;" in stack for stack in stacks() if re.search("say|order", stack))
    text = trview("history", "--backtrace", crash("./bare", "fall")).stdout
    assert re.findall(r"^#\d+ +(\w+) at bare.c", text, re.M) == ["job", "main"]
