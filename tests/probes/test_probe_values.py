"""Probes in the words of C++, Rust and uftrace, and together with the other options of record."""

import json
import re
import subprocess

import pytest
from harness import PROGRAMS, run
from harness.simulated import Machine


def record(*arguments, **options):
    return run(["trstub", "record", *arguments], **options)


def view(*arguments):
    return run(["trview", *arguments]).stdout


def hits():
    return [(hit["place"], *hit["values"].values())
            for hit in json.loads(view("events", "--json"))]


def probe(program, *probes, options=()):
    record(*options, "--events-only", *(f"--probe={text}" for text in probes), program)
    return hits()


def calls(*options):
    return view("replay", "-f", "none", *options).splitlines()


@pytest.mark.parametrize("compiler,level", [("g++", "-O0"), ("clang++", "-O2")])
def test_the_types_of_cpp(compiler, level):
    run([compiler, "-g", level, "-std=c++17", PROGRAMS / "probes/library_types.cc", "-o", "shop"])
    assert sorted(probe(
        "./shop", "pair%return retval", "mixed%return retval", "reals%return retval.b",
        "make%return retval->name retval->price", "twice<double> value", "over(int) n",
        "Item::operator() count Item::made", "greet who how list list[1] list[3]",
        'greet%return retval if how == "hello" && who ~ "?n*"',
        'greet who if how ~ "hell*o *" || how == "hell"')) == [
        ("greet", "ann", "hello", 3, 1, "<fault>"), ("greet", "bob", "", 0, "<fault>", "<fault>"),
        ("greet%return", "annhello3"), ("make%return", "tea", 3), ("mixed%return", 0.5, 1.5, 7),
        ("over", 1), ("pair%return", 1, -1), ("reals%return", 0.75),
        ("shop::Item::operator()", 2, 41), ("shop::twice", 1.5)]
    record("-a", "./shop")
    replay = view("replay")
    assert 'greet("ann", "hello", 0x' in replay and f'over("{"x" * 128}"...)' in replay
    assert re.search(r"~Item\(0x\w+\)", replay)


TEXTS = """
#include <string>
__attribute__((noipa)) void take(const std::string &text, int number) {}
int main()
{
    for (int i = 0; i < 6; i++)
        take(i % 2 ? std::string("ab\\0x", 4) : std::string(3000000, 'a') + "x", i);
}
"""


def test_values_that_do_not_fit_in_a_hit_get_a_message(build):
    members = ", ".join(f"m{number}" for number in range(40))
    program = build("wide.c", text=f"struct {{ int {members}; }} wide; int main(void) {{}}")
    assert "30 values, so the rest at main" in record("--probe", "main wide", program).stderr
    assert "left out" not in record("--probe", "main wide.m39", program).stderr


def test_a_condition_sees_the_whole_of_a_string(build):
    found = probe(build("texts.cc", text=TEXTS), 'take number if text ~ "a*x" && text != "ab"')
    assert found == [("take", number) for number in range(6)]


@pytest.fixture
def crate(build):
    return build("probes/crate.rs", "--crate-name=shop")


def test_the_types_of_rust(crate):
    found = probe(crate, "parse request.host request.tags[1] request.limit request.limit.Some.0 "
                  "request.owner name list list[1] sign", 'parse%return retval if name ~ "l?"',
                  "Square::area self.0")
    assert found == [
        ("shop::parse", "alpha.example", 8, "Some", 4, "Some", "lp", 3, -2, "'é'"),
        ("shop::parse%return", "alpha."),
        ("shop::parse", "alpha.example", 8, "Some", 4, "Some", "", 0, "<fault>", "'a'"),
        ("<shop::Square as shop::Shape>::area", 1.5)]


def test_rusts_library_is_a_library(crate):
    record(crate)
    names = [line.strip() for line in calls("-F", "shop::main")]
    assert "shop::parse() {" in names and "std::io::stdio::_print();" in names
    assert "write" in view("report", "--nest-libcall", "-F", "std::io::stdio::_print").split()


UNTYPED = """
#include <stdio.h>
struct point { int x, y; } origin;
__attribute__((noipa)) int look(void *p, double d, long double e) { return p && d < e; }
int main(void)
{
    return look(&(struct point){3, -4}, 1.5, 2.5) + look(&origin, 0.5, 1) - 2 || fopen("/", "w");
}
"""


def test_casts_errno_and_a_number_on_the_left(build):
    assert probe(build("untyped.c", text=UNTYPED),
                 "look ((struct point *)p)->y ((unsigned char *)p)[4] if 1.0 < d && 2 < *(int *)p",
                 "fopen%return errno") == [("look", -4, 252), ("fopen%return", 21)]


@pytest.mark.parametrize("spec,shown", [
    (".@fparg1", "look(1.5)"), ("l..k@fparg2/80", "look(2.5)"), ("fopen@libc,arg2/s", 'fopen("w")'),
    ("fopen@plt,arg1/s", 'fopen("/")'), ("fopen@auto-args", 'fopen("/", "w")')])
def test_uftraces_spellings(build, spec, shown):
    record("-A", spec, build("untyped.c", text=UNTYPED))
    assert shown in view("replay")


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("filters", ["-F fib", "-N parse", "-D 2"])
def test_values_survive_a_filter_while_recording(build, filters, level):
    def without_addresses(lines):
        return [re.sub(r"0x\w+", "", line) for line in lines]

    program = build("probed.c", "-g", level)
    record("-a", program)
    afterwards = without_addresses(calls(*filters.split()))
    record("-a", *filters.split(), program)
    assert without_addresses(calls()) == afterwards
    assert ("forward(4)" if filters == "-D 2" else "fib(5)") in view("replay")


@pytest.mark.parametrize("recorder", ["pt", "bts"])
def test_hardware_recorders_give_the_same_hits(build, recorder):
    program = build("probed.c", "-g", "-O1", "-static")
    options = ["-A", "fib@arg1", "-R", "fib", "--probe", "parse req->host if req->port > 8081"]
    record(*options, program)
    expected = hits(), calls("-F", "fib")
    run([*Machine(build).trstub, "record", "--recorder", recorder, *options, program])
    assert (hits(), calls("-F", "fib")) == expected


SERVER = """
#include <stdio.h>
#include <stdlib.h>
__attribute__((noipa)) int serve(int c) { return malloc(c) ? c + 1 : 0; }
int main(void)
{
    setbuf(stdout, 0);
    for (int c; (c = getchar()) != EOF;)
        putchar(serve(c));
}
"""


def test_probes_on_a_running_process(build):
    with subprocess.Popen([build("server.c", "-O1", text=SERVER)], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, bufsize=0) as server:
        def ask():
            server.stdin.write(b"a")
            assert server.stdout.read(1) == b"b"

        ask()
        with subprocess.Popen(["trstub", "record", "--probe", "serve%return c retval", "--leaks",
                               "malloc:free", "-p", str(server.pid)]) as stub:
            while "serve" not in run(["trview", "events"], status=None).stdout:
                assert stub.poll() is None
                ask()
            stub.terminate()
        ask()
    served = [hit for hit in hits() if hit[0] == "serve%return"]
    assert set(served) == {("serve%return", 97, 98)} and server.returncode == 0
    assert json.loads(view("leaks", "--json"))["bytes"] == 97 * len(served)


def test_only_chosen_threads(build):
    record("--threads", "hand-2", build("calls/crew.c"))
    rows = json.loads(view("report", "--by", "thread", "--json"))["rows"]
    assert len(rows) == 1 and "hand-2" in rows[0]["name"]
    assert re.search(r"only threads +hand-2", view("info"))


def test_a_stripped_program_has_main_and_no_startup_code(build):
    program = build("probed.c", "-g", "-O0")
    record(program)
    named = calls("-D", "1")
    run(["strip", program, "-o", "bare"])
    record("./bare")
    assert calls("-D", "1") == named == ["main();"]


def test_a_filter_that_matches_nothing_says_so(build):
    record(build("probed.c", "-g", "-O0"))
    said = run(["trview", "report", "-F", "fbi", "-F", "fib", "-N", "f?b"]).stderr
    assert re.findall(r"-\w '.*'", said) == ["-F 'fbi'"]


def test_what_the_kernel_does_for_the_loader_is_hidden_with_it():
    record("-E", "syscalls", "sh", "-c", "echo hi")
    assert "ld.so.cache" in view("events") and "ld.so.cache" in view("replay", "--nest-libcall")
    assert "ld.so.cache" not in view("replay") and "write(1" in view("replay")


def test_the_recorders_own_stops_are_no_kernel_events():
    result = record("-E", "signal:*", "-E", "sched:sched_switch", "sh", "-c",
                    "trap : USR1; kill -USR1 $$; /bin/true", status=None)
    if result.returncode == 1 and re.search("root|no tracepoints", result.stderr):
        pytest.skip(result.stderr)
    listed = view("events")
    assert "signal_generate sig=10" in listed and "prev_state=8 " not in listed
    assert not re.search('signal_generate.*comm="trstub"', listed)
    assert "sum(pid)" not in view("events", "--hist", "place")
