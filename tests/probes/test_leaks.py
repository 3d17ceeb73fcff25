"""--leaks: which calls count, which blocks are lost, and what a crash says of a freed block."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from harness import PROGRAMS, run
from harness.views import need, record, trview, trview_json

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
HEAP = ["--leaks", "malloc:free"]
VALGRIND = ["valgrind", "--leak-check=summary"]

# The blocks that losing.c loses, and the sizes of the rows for those that it keeps.
LOST = [1, 1, 1, 2, 2, 2, *range(101, 111), 110, 111, 824, 1 << 20]
KEPT = {1001, 1002 + 1003, 1004, 1005 + (2 << 20)}

real_programs = pytest.mark.skipif(not os.environ.get("REAL_LEAKS"), reason="for make check-leaks")


@pytest.fixture
def losing(build):
    return build("probes/losing.c", "-w")


def amount(rows):
    return sum(row.get("bytes", 0) for row in rows), sum(row["count"] for row in rows)


def lost_by_us():
    report = trview_json("leaks")
    assert not report["unmatched"]
    return amount([row for row in report["leaks"] if not row["reachable"]])


def lost_by_valgrind(said):
    found = re.findall(r"(?:definitely|indirectly) lost: (\d+) bytes in (\d+)",
                       said.replace(",", ""))
    assert found or "no leaks are possible" in said
    return sum(int(size) for size, _ in found), sum(int(count) for _, count in found)


def test_lost_blocks_come_first_and_alike_stacks_share_a_row(losing):
    record(losing, options=HEAP)
    assert lost_by_us() == (sum(LOST), len(LOST))
    lost, reachable = re.split(r"(?m)^still reachable at exit: \d+ bytes in \d+ blocks$",
                               trview("leaks").stdout)
    assert "220 bytes in 2 blocks, by malloc\n    at lose" in lost
    assert KEPT <= {int(size) for size in re.findall(r"(?m)^(\d+) bytes in", reachable)}
    assert re.search(r"\nnever released: \d+ bytes in \d+ blocks\n$", reachable)
    assert "lost" not in trview("events").stdout + trview("replay").stdout


def test_valgrind_agrees_on_what_is_lost(losing):
    need("valgrind")
    assert lost_by_valgrind(run([*VALGRIND, losing]).stderr) == (sum(LOST), len(LOST))


@pytest.mark.parametrize("allocator", ["-static", "libjemalloc.so.2", "libtcmalloc_minimal.so.4",
                                       "libmimalloc.so.2"])
def test_other_allocators_lose_the_same_blocks(build, allocator):
    if allocator != "-static" and not (LIBRARIES / allocator).exists():
        pytest.skip(f"{allocator} is not installed")
    link = allocator if allocator == "-static" else f"-l:{allocator}"
    record(build("probes/losing.c", "-w", link), options=HEAP)
    assert lost_by_us() == (sum(LOST), len(LOST))


def test_a_correct_program_is_accused_of_nothing(losing):
    assert not run(["trstub", "run", *HEAP, losing]).stderr


WRAPPED = """
#include <stdlib.h>
#include <string.h>
void *__libc_malloc(size_t size), __libc_free(void *block);
static void *take(size_t size) { return (char *)__libc_malloc(size + HEADER) + HEADER; }
void *malloc(size_t size) { return take(size); }
void free(void *block) { if (block) __libc_free((char *)block - HEADER); }
void *calloc(size_t count, size_t size) { return memset(malloc(count * size), 0, count * size); }
int main(void)
{
    free(malloc(10));
    free(calloc(2, 10));
    return !calloc(3, 10);
}
"""


@pytest.mark.parametrize("header", [0, 16])
def test_an_allocator_on_top_of_another_counts_once(build, header):
    record(build("wrapped.c", f"-DHEADER={header}", "-fno-builtin", text=WRAPPED), options=HEAP)
    report = trview_json("leaks")
    assert [(row["function"], row["bytes"]) for row in report["leaks"]] == [("calloc", 30)]
    assert not report["unmatched"]


FAILING = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>
unsigned short take(int good) { return good ? 40000 : -1; }
void give(unsigned short handle) {}
int main(void)
{
    for (int good = 0; good < 2; good++) {
        const char *name = good ? "/dev/null" : "/no/such/file";
        close(open(name, O_RDONLY));
        open(name, O_RDONLY), fopen(name, "r"), eventfd(0, good - 1), take(good);
        mmap(0, good, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
}
"""


@pytest.mark.parametrize("pair", ["open:close", "eventfd:close", "fopen:fclose", "mmap:munmap",
                                  "take:give"])
def test_a_failure_is_no_allocation(build, pair):
    record(build("failing.c", "-w", text=FAILING), options=["--leaks", pair])
    rows = trview_json("leaks")["leaks"]
    assert [row["count"] for row in rows if row["stack"][0].startswith("main")] == [1]


@pytest.mark.parametrize("how", ["large", "small", "call", "null"])
def test_a_crash_on_a_freed_block_names_its_past(losing, how):
    said = run(["trstub", "run", *HEAP, losing, how], status=-11).stderr
    line = (PROGRAMS / "probes/losing.c").read_text().split("RELEASED")[0].count("\n") + 1
    past = (r"use after free of 0x\w+ \(\d+ bytes\)\n  allocated by calloc in make \(.*\n"
            rf"  released by free in crash \(losing.c:{line}\)")
    assert bool(re.search(past, said)) == (how != "null")


THREADS = """
import ctypes, json, threading, zlib
def work():
    for i in range(200):
        zlib.decompress(zlib.compress(json.dumps(list(range(i))).encode()))
    ctypes.CDLL(None).malloc(4321)
threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads: thread.start()
for thread in threads: thread.join()
"""


@real_programs
def test_python_loses_what_valgrind_says():
    need("valgrind")
    python = ["/usr/bin/python3", "-c", THREADS]
    env = {**os.environ, "PYTHONHASHSEED": "0"}
    expected = lost_by_valgrind(run([*VALGRIND, *python], env=env).stderr)
    run(["trstub", "record", "--events-only", *HEAP, *python], env=env)
    assert lost_by_us() == expected


def serve_redis(*prefix):
    """Runs a server on a socket in the test's folder, gives it work, and returns its stderr."""
    client = ["redis-cli", "-s", "socket"]
    with subprocess.Popen([*prefix, "redis-server", "--port", "0", "--unixsocket", "socket",
                           "--save", "", "--io-threads", "2"], stdout=subprocess.DEVNULL,
                          stderr=subprocess.PIPE, text=True) as server:
        try:
            while run([*client, "ping"], status=None).stdout != "PONG\n":
                assert server.poll() is None
                time.sleep(0.1)
            run(client, input="".join(f"sadd set{i % 5} member{i}\n" for i in range(500))
                + "eval 'return 1' 0\nunlink set1\nflushall async\nset key value\nshutdown\n")
            return server.communicate(timeout=100)[1]
        finally:
            server.kill()


@real_programs
def test_redis_loses_what_valgrind_says():
    need("valgrind", "redis-server")
    expected = lost_by_valgrind(serve_redis(*VALGRIND))
    serve_redis("trstub", "record", "--events-only", *HEAP)
    assert lost_by_us() == expected
