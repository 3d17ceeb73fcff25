"""What a function's name means in probes and views, against counts that the programs fix."""

import json
import re
from pathlib import Path

import pytest
from harness import run
from harness.views import need, record, report, trview


def counts(program, *places):
    """How often each place is hit in one run."""
    options = [f"--probe='{place}' do count" for place in places]
    said = run(["trstub", "record", *options, program]).stderr
    return dict(zip(places, map(int, re.findall(r": (\d+) hits?\n", said))))


def check(program, hits, calls):
    assert counts(program, *hits) == hits
    rows = report("trstub.trace")
    assert {name: rows.get(name, {}).get("calls") for name in calls} == calls


def compile_text(name, text, *command):
    need(command[0])
    Path(name).write_text(text)
    run([*command, "-o", "program", name])
    return "./program"


SUFFIXED = r"""
#include <stdlib.h>
volatile int sink;
void scale(int n)
{
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < n; i++) sink = i;
}
__attribute__((target_clones("avx2", "default"))) int sum(int n) { return sink = n; }
__attribute__((noinline)) static void cloned(int unused, int n) { sink += n; }
__attribute__((cold, noinline)) void complain(void) { sink++; }
__attribute__((noinline)) void checked(int n) { if (n) { complain(); sink = 3; } sink = 1; }
__asm__(".text\n.globl bare\nbare: ret\n");
void bare(void);
int main(int argc, char **argv)
{
    scale(6), sum(argc), sum(argc), cloned(argc, 7), checked(argc), checked(argc - 1), bare();
}
"""


@pytest.mark.parametrize("command", [["gcc", "-fopenmp"], ["clang", "-fbasic-block-sections=all"]])
def test_clones_are_the_function_and_what_is_beside_it_is_not(command):
    program = compile_text("suffixed.c", SUFFIXED, *command, "-g", "-O2", "-fno-inline")
    known = {"scale": 1, "sum": 2, "cloned": 1, "checked": 2, "bare": 1, "sum.resolver": 1}
    check(program, known | ({"scale._omp_fn.0": 2} if command[0] == "gcc" else {}), known)
    assert not [name for name in report("trstub.trace") if re.search(r"\.cold|\.__part", name)]


COROUTINE = """
#include <coroutine>
struct task {
    struct promise_type {
        task get_return_object() { return {handle::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    using handle = std::coroutine_handle<promise_type>;
    handle own;
};
namespace jobs { task steps(int n) { co_await std::suspend_always{}; } }
int main() { auto job = jobs::steps(3).own; job.resume(); job.resume(); job.destroy(); }
"""


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_coroutine_is_entered_once(compiler):
    program = compile_text("steps.cc", COROUTINE, compiler, "-g", "-std=c++20")
    check(program, {"steps": 1, "jobs::steps(int)": 1}, {"jobs::steps": 1})


INDIRECT = """
#include <string.h>
#include <time.h>
static int plain(int n) { return n + 1; }
static int fancy(int n) { return n + 2; }
static void *choose(void)
{
    __builtin_cpu_init();
    return __builtin_cpu_supports("sse2") ? fancy : plain;
}
int own(int) __attribute__((ifunc("choose")));
int main(void)
{
    size_t (*volatile measure)(const char *) = strlen;
    int (*volatile mine)(int) = own;
    time(NULL);
    return strlen("needle") + measure("needle") + own(1) + mine(1) != 18;
}
"""


@pytest.mark.parametrize("flags", [[], ["-static"], ["-fno-plt", "-O2"], ["-fno-pie", "-no-pie"]])
def test_an_indirect_function_however_it_is_called(build, flags):
    program = build("indirect.c", "-fno-builtin", *flags, text=INDIRECT)
    record(program, options=["--probe", 'strlen s=arg1:string if s == "needle"', "--probe", "own"]
           + ["--probe", "time"] * ("-fno-plt" not in flags))
    places = sorted(hit["place"] for hit in json.loads(trview("events", "--json").stdout))
    assert places == ["own"] * 2 + ["strlen"] * 2 + ["time"] * ("-fno-plt" not in flags)


GO = """
package main

type Till struct{ total int }
type Coin int
type Valued interface{ Value() int }

//go:noinline
func add(a, b int) int { return a + b }

//go:noinline
func address() {}

//go:noinline
func cold() {}

//go:noinline
func (t *Till) Pay(n int) { t.total += n }

//go:noinline
func (c Coin) Value() int { return int(c) }

//go:noinline
func first[T any](list []T) T { return list[0] }

//go:noinline
func deep(n int) int {
    var pad [64]int
    if pad[n%64] = n; n == 0 {
        return 0
    }
    return deep(n-1) + pad[n%64]
}

var valued Valued = new(Coin)

func main() {
    add(1, 100)
    add(2, 100)
    address()
    deep(200)
    cold()
    new(Till).Pay(valued.Value())
    first([]int{1})
    first([]string{""})
}
"""


def test_go():
    program = compile_text("shop.go", GO, "go", "build")
    check(program, {"main.add": 2, "add": 2, "main.add*": 3, "cold": 1, "main.(*Till).Pay": 1,
                    "Till.Pay": 1, "Pay": 1, "Coin.Value": 1, "first": 2, "main": 1},
          {"main.add": 2, "main.cold": 1, "main.(*Till).Pay": 1, "main.first": 2})
    # The stack grows several times, and each time a call of deep starts again.
    record(program, options=["--probe", "deep n", "--probe", "add%return a b"])
    hits = [tuple(hit["values"].values()) for hit in json.loads(trview("events", "--json").stdout)]
    assert hits == [(1, 100), (2, 100)] + [(n,) for n in range(200, -1, -1)]


WANDERING = """
package main

import ("os"; "sync"; "time")

//go:noinline
func deep(n int) int {
    var pad [64]int
    if pad[n%64] = n; n == 0 {
        time.Sleep(time.Millisecond)
        return 0
    }
    return deep(n-1) + pad[n%64]
}

//go:noinline
func wait(d time.Duration) { deep(100); time.Sleep(d) }

func main() {
    var all sync.WaitGroup
    for i := 0; i < 8; i++ {
        all.Add(1)
        go func() { deep(50); all.Done() }()
    }
    all.Wait()
    for _, word := range os.Args[1:] {
        d, _ := time.ParseDuration(word)
        wait(d)
    }
    time.Sleep(time.Duration(len(os.Args)-1) * 1500 * time.Millisecond)
}
"""


def test_go_calls_are_followed_as_their_stacks_grow_and_their_threads_change():
    program = compile_text("wandering.go", WANDERING, "go", "build")
    for probe, values in [("deep%return %rax:s64", lambda n: (n * (n + 1) // 2,)),
                          ("deep%return n %rax:s64", lambda n: (n, n * (n + 1) // 2))]:
        record(program, options=["--events-only", "--probe", probe])
        hits = json.loads(trview("events", "--json").stdout)
        assert sorted(tuple(hit["values"].values()) for hit in hits) == \
            sorted([values(n) for n in range(51)] * 8)
    slow = ["trstub", "run", "--slower-than", "main.wait=1s", program]
    assert "saved" not in run([*slow, "0s"]).stderr
    assert "call to main.wait that has taken over 1s" in run([*slow, "2s"]).stderr


def test_a_probe_that_sees_only_some_calls_says_so(build):
    program = build("indirect.c", "-fno-builtin", text=INDIRECT)
    said = run(["trstub", "record", "--probe", "time", "--probe", "strlen", program]).stderr
    assert said.count("only calls through a PLT") == 1 and "code of time" in said


def test_a_go_module_whose_domain_begins_like_a_package_of_the_library():
    need("go")
    Path("till").mkdir()
    Path("go.mod").write_text("module image.example/shop\n")
    Path("till/till.go").write_text("package till\n//go:noinline\nfunc Pay() { println() }\n")
    Path("main.go").write_text(
        'package main\nimport "image.example/shop/till"\nfunc main() { till.Pay() }\n')
    run(["go", "build", "-o", "program"])
    assert counts("./program", "Pay") == {"Pay": 1}


FORTRAN = """
module grid
contains
  subroutine Relax(n)
    call outside(n)
  end subroutine
end module
subroutine outside(n)
  call inside()
contains
  subroutine inside()
    n = n + 1
  end subroutine
end subroutine
program demo
  use grid
  call relax(n)
  call outside(n)
end program
"""


def test_fortran():
    program = compile_text("grid.f90", FORTRAN, "gfortran", "-g")
    known = {"grid::relax": 1, "outside": 2, "inside": 2, "demo": 1}
    check(program, known | {"Relax": 1, "__grid_MOD_relax": 1, "outside_": 2}, known)


def test_main_in_a_stripped_program(build):
    assert counts(build("empty.c", "-s", text="int main(void) {}"), "main") == {"main": 1}
