"""Probes and names in programs whose code is not simply where the kernel's maps say."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from harness import Background, run
from harness.processes import wait_until
from harness.views import crash, need, record, report, trview

LOADER = "/lib64/ld-linux-x86-64.so.2"
LIBRARY = "int tock(int n) { return n; }"
TICKER = """
#include <stdlib.h>
#include <unistd.h>
__thread int own = 5;
int tock(int);
void tick(int n) { tock(n); }
int main(int argc, char **argv)
{
    for (int i = 0; i < atoi(argv[1]); i++) {
        tick(i);
        usleep(5000);
    }
}
"""


def hits():
    return [(hit["place"], *hit["values"].values())
            for hit in json.loads(trview("events", "--json").stdout)]


def copy_ticker(build, *flags):
    library = build("tock.c", "-shared", "-fPIC", *flags, text=LIBRARY, output="libtock.so")
    shutil.copy(library, ".")
    shutil.copy(build("ticker.c", f"-L{library.parent}", "-ltock", *flags, text=TICKER), ".")


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]])
@pytest.mark.parametrize("file, place", [("ticker", "ticker:tick"), ("libtock.so", "tock")])
def test_a_file_that_was_replaced_while_it_runs(build, file, place, flags):
    if file != "ticker" and not os.access(next(Path("/proc/self/map_files").iterdir()), os.R_OK):
        pytest.skip("only root can open a deleted library")
    copy_ticker(build, *flags)
    with Background(["env", "LD_LIBRARY_PATH=.", "./ticker", "9999"]) as ticker:
        wait_until(lambda: "libtock" in Path(f"/proc/{ticker.pid}/maps").read_text())
        os.unlink(file)
        shutil.copy("/bin/true", file)
        run(["trstub", "record", "--probe", f"{place} n", "-p", ticker.pid, "--duration", "300ms"])
    numbers = [n for _, n in hits()]
    assert numbers and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def test_a_program_started_through_the_loader(build):
    copy_ticker(build)
    command = ["--", LOADER, "--library-path", ".", "./ticker", "2"]
    run(["trstub", "record", "--probe", "tick n own", "--probe", "tock n", *command])
    assert hits() == [("tick", 0, 5), ("tock", 0), ("tick", 1, 5), ("tock", 1)]
    assert report("trstub.trace")["tick"]["calls"] == 2
    refused = run(["trstub", "record", "--probe", "tikc", *command], status=2)
    assert "did you mean tick" in refused.stderr


MOVER = r"""
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
void tick(int n) {}
void fall(int *p) { *p = 1; }
int main(int argc, char **argv)
{
    char line[999], *from, *to;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof(line), maps) &&
           sscanf(line, "%p-%p", &from, &to) && to <= (char *)main)
        ;
    tick(0);
    size_t size = to - from;
    char *copy = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(copy, from, size), size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, from) != from)
        return 2;
    tick(1);
    tick(2);
    if (argc > 1)
        fall(0);
}
"""


@pytest.mark.parametrize("flag", ["-pie", "-no-pie", "-Wl,-z,noseparate-code", "-fuse-ld=lld"])
def test_code_that_is_copied_to_anonymous_memory_keeps_its_names(build, flag):
    need("ld.lld" if "lld" in flag else "ld")
    program = build("mover.c", flag, text=MOVER)
    record(program, options=["--probe", "tick n"])
    assert hits() == [("tick", n) for n in range(3)]
    assert report("trstub.trace")["tick"]["calls"] == 3
    assert "FNDA:3,tick\n" in trview("export", "--format", "lcov").stdout
    history = trview("history", crash(program, "fall")).stdout
    assert re.search(r"\bfall\b.*mover.c:6", history)
