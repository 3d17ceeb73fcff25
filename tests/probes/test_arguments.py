"""Arguments and results of every scalar type, after any prologue and by either convention."""

import re
from itertools import product
from pathlib import Path

import pytest
from harness import PROGRAMS, run
from harness.views import need, record, trview

# These are the values that passing.c passes and returns.
CALLS = [
    "plain(1, 'b') = 99", "taken(3, -4) = -1", "local(5, 1.5) = 6",
    "many(1, 2.5, true, 4, 5, 6, 7, 200, 9) = 235.5", "after({...}, {...}, 8) = {...}",
    "only({...}) = 7", f"wide({-2**100}, 0.25, 1 + 2.5i, 3 + -4i, 5) = 5", "quad(1.5, 3) = 4.5",
    f"huge({2**128 - 2}) = {2**128 - 1}", "extended(1.25) = 2.5", "half(2.5) = -2.5"]
NAMES = "^(%s)$" % "|".join(call.split("(")[0] for call in CALLS)
MEMBERS = ["after p.whole=7 p.real=0.5 b.words[3]=4", "after%return retval.words[2]=8",
           "only p.real=0.5", "extended%return l=1.25"]
MICROSOFT = "-DCONVENTION=__attribute__((ms_abi))"


def calls(names):
    """The replay's calls of some functions, each on one line, without the calls inside them."""
    replay = trview("replay", "-f", "none", "-F", names, "-D", "1").stdout
    replay = re.sub(r" \{\n(?: */\*.*\n)* *\}", "", replay)
    return re.findall(r"(?m)^ *([^/ ].*);", replay)


def check(compiler, flags, *options):
    need(compiler)
    run([compiler, "-g", "-w", "-DCONVENTION=", *flags.split(), PROGRAMS / "probes/passing.c",
         "-o", "passing"])
    probes = ["--probe=" + re.sub(r"=\S+", "", each) for each in MEMBERS]
    record("./passing", options=["-A", NAMES, "-R", NAMES, *probes, *options])
    expected = CALLS[:-1] if compiler == "clang" else CALLS
    ours = calls(NAMES)
    assert len(ours) == len(expected)
    for got, wanted in zip(ours, expected):
        # With optimization, a compiler may give no location at all for a 16-byte number.
        if "-O2" in flags and got.startswith(("wide", "huge")):
            parts = map(re.escape, got.split("<optimized out>"))
            assert re.fullmatch("[^,]+".join(parts), wanted)
        else:
            assert got == wanted
    listed = trview("events").stdout
    assert [each for each in MEMBERS if f"  {each}\n" not in listed] == []


FLAGS = ["-O0", "-O2", "-pg", "-O2 -pg", "-finstrument-functions", "-fsanitize=address",
         "-fsplit-stack", "-fstack-protector-all", MICROSOFT, f"-O2 {MICROSOFT}"]


@pytest.mark.parametrize("compiler,flags", [("gcc", f"-pg {MICROSOFT}"),
                                            *product(["gcc", "clang"], FLAGS)])
def test_values_are_those_that_were_passed(compiler, flags, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    check(compiler, flags)


def test_the_stub_reads_wide_values_as_inline_code_does():
    check("gcc", "-O1 -static", "--recorder", "step")


CLASSES = """
#include <string>
#include <string_view>
struct Empty {};
struct Shop {
    int stock;
    Shop(int stock) : stock(stock) {}
    std::string sell(std::string name, Empty, std::string_view kind, int Shop::*field, int count)
    { return name; }
};
int main() { Shop(3).sell("tea", {}, "green", &Shop::stock, 2); }
"""


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_classes_take_their_registers(compiler):
    need(compiler)
    Path("shop.cc").write_text(CLASSES)
    run([compiler, "-g", "-pg", "-std=c++17", "shop.cc", "-o", "shop"])
    record("./shop", options=["-A", "^Shop::"])
    assert [re.sub(r"0x\w+", "this", call) for call in calls("^Shop::")] == [
        "Shop::Shop(this, 3)", 'Shop::sell(this, "tea", {...}, "green", 0, 2)']


UNUSED = """
#ifdef __cplusplus
struct big { ~big() {} };
#else
struct big { long words[4]; };
__attribute__((ms_abi))
#endif
int skip(struct big unused, int count) { return count - 7; }
int main() { struct big big; return skip(big, 7); }
"""


@pytest.mark.parametrize("flag", ["-O0", "-pg"])
@pytest.mark.parametrize("source", ["skip.c", "skip.cc"])
def test_a_parameter_that_clang_leaves_out_shifts_no_other(source, flag):
    need("clang")
    Path(source).write_text(UNUSED)
    run(["clang", "-g", "-fno-exceptions", flag, source, "-o", "skip"])
    record("./skip", options=["--probe", "skip count"])
    assert re.search("count=(7|<optimized out>)$" if flag == "-pg" else "count=7$",
                     trview("events").stdout)


FORTRAN = """
subroutine scale(n, factor, count)
  integer :: n
  real(8) :: factor
  integer, value :: count
  n = n * count
end subroutine
program main
  interface
    subroutine scale(n, factor, count)
      integer :: n
      real(8) :: factor
      integer, value :: count
    end subroutine
  end interface
  integer :: n = 3
  call scale(n, 1.5d0, 4)
end program
"""


def test_fortran_passes_by_reference_and_by_value():
    need("gfortran")
    Path("scale.f90").write_text(FORTRAN)
    run(["gfortran", "-g", "-pg", "scale.f90", "-o", "scale"])
    record("./scale", options=["-A", "scale"])
    assert "(3, 1.5, 4)" in trview("replay").stdout
