"""Counts, arguments and lines under every compiler and linker, against the program's own account.

`make check` runs a sample of the builds, and `make check-linkers` runs them all.
"""

import itertools
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from harness import PROGRAMS, run
from harness.views import need, record, report, trview

SOURCE = PROGRAMS / "probes/linked.c"
LINKERS = ["bfd", "gold", "lld", "mold"]
MUSL_INCLUDE, MUSL_LIB = "/usr/include/x86_64-linux-musl", "/usr/lib/x86_64-linux-musl"
ALL = list(itertools.product(["gcc", "clang"], ["-O0", "-O2"], LINKERS, ["gc", "no-gc"],
                             ["glibc", "musl"]))
SAMPLE = [("gcc", "-O0", "bfd", "gc", "glibc"), ("gcc", "-O2", "gold", "gc", "glibc"),
          ("clang", "-O2", "lld", "gc", "glibc"), ("clang", "-O0", "mold", "gc", "musl"),
          ("gcc", "-O2", "bfd", "no-gc", "musl")]


def link(compiler, linker, *words):
    need(compiler, f"ld.{linker}")
    # The dropped code must be long enough to reach from address 0 into the live code.
    Path("filler.inc").write_text("".join(f"sink = step({n});\n" for n in range(700)))
    run([compiler, "-g", "-I.", f"-fuse-ld={linker}", *words, "-o", "program"])
    return "./program"


def musl_flags():
    """Debian wraps only gcc for musl, so both compilers are given its files."""
    if not shutil.which("musl-gcc"):
        pytest.skip("musl-tools is not installed")
    return ["-nostdinc", "-isystem", MUSL_INCLUDE, "-nostdlib", "-fPIE", "-pie",
            "-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1",
            *(f"{MUSL_LIB}/{name}" for name in ("Scrt1.o", "crti.o", "libc.so", "crtn.o"))]


def covered():
    """The names of the files and the lines that lcov's export says ran."""
    found = set()
    for part in trview("export", "--format", "lcov").stdout.split("SF:")[1:]:
        name = Path(part.split("\n")[0]).name
        found |= {(name, int(line)) for line in re.findall(r"^DA:(\d+),[1-9]", part, re.M)}
    return found


def marked(mark):
    return {(SOURCE.name, number) for number, line in enumerate(SOURCE.read_text().split("\n"), 1)
            if f"/* {mark} */" in line}


@pytest.mark.parametrize("compiler, level, linker, collect, library",
                         ALL if os.environ.get("TRSTUB_ALL_LINKERS") else SAMPLE)
def test_one_program_however_it_is_built(compiler, level, linker, collect, library):
    program = link(compiler, linker, level, SOURCE,
                   *(["-ffunction-sections", "-Wl,--gc-sections"] if collect == "gc" else []),
                   *(musl_flags() if library == "musl" else []))
    printed = run(["trstub", "record", "-a", program]).stdout.splitlines()
    calls = Counter(line.partition("(")[0] for line in printed)
    rows = report("trstub.trace")
    assert len(calls) == 5 and {name: rows[name]["calls"] for name in calls} == calls
    shown = re.findall(rf"^ *((?:{'|'.join(calls)})\(.*?\))", trview("replay", "-f", "none").stdout,
                       re.M)
    assert shown == printed
    lines = covered()
    assert "filler.inc" not in {name for name, _ in lines}
    assert marked("RUNS") <= lines and not marked("NEVER") & lines
    where, = marked("CALLS FIB")
    assert "from %s:%d" % where in trview("replay", "--srcline", "-F", "fib", "-D", "1").stdout


SHARING = """
volatile int sink;
static inline __attribute__((always_inline)) int step(int n) { return sink + n; }
%s
__attribute__((section(".text.kept"), noinline)) int kept(int own)
{
#include "kept.inc"
    return own;
}
__attribute__((section(".text.main"))) int main(int argc, char **argv) { return kept(argc) - 1; }
""" % "".join(f"int dropped{n}(int other) {{ return sink = step({n}); }}\n" for n in range(250))


@pytest.mark.parametrize("linker", LINKERS)
def test_a_dropped_section_of_many_functions(linker):
    Path("sharing.c").write_text(SHARING)
    Path("kept.inc").write_text("sink = 1;\n" * 20)
    program = link("gcc", linker, "-O1", "-Wl,--gc-sections", "sharing.c")
    record(program, options=["--probe", "kept $params", "--probe", "kept.inc:15 own"])
    hits = json.loads(trview("events", "--json").stdout)
    assert [hit["values"] for hit in hits] == [{"own": 1}] * 2
    assert not {line for name, line in covered() if name == "sharing.c"} & set(range(254))
    assert "step" not in trview("replay", "--inlines").stdout
    assert "nothing in" in run(["trstub", "probes", program, "step"], status=None).stderr


TWIN = """%s
extern volatile int sink;
int %s(int %s)
{
    return sink = 3 * %s;
}
"""


@pytest.mark.parametrize("linker", LINKERS[1:])
@pytest.mark.parametrize("apart", [False, True])
def test_merged_functions_have_no_lines(linker, apart):
    idle, busy = TWIN % ("", "idle", "a", "a"), TWIN % ("", "busy", "b", "b")
    Path("idle.c").write_text(idle + ("" if apart else busy))
    Path("busy.c").write_text(busy if apart else "")
    Path("main.c").write_text("volatile int sink; int idle(int), busy(int);\n"
                              "int main(int n, char **v) { return n > 1 ? idle(n) : busy(0); }\n")
    program = link("gcc", linker, "-O1", "-ffunction-sections", "-Wl,--icf=all",
                   "idle.c", "busy.c", "main.c")
    assert len(set(re.findall(r"(\w+) [Tt] (?:idle|busy)", run(["nm", program]).stdout))) == 1
    record(program)
    assert covered() == {("main.c", 2)}
    assert "has merged" in run(["trstub", "record", "--probe", "idle", program]).stderr
    assert "b: int" not in run(["trstub", "probes", program, "idle"]).stdout
    assert "a: int" not in run(["trstub", "probes", program, "busy"]).stdout
