"""The soft recorder under GDB, where its cache meets the debugger's own changes."""

import re
from pathlib import Path

import pytest
from harness import Gdb, run

SOFT = ["--recorder", "soft"]

HOT_LOOP = """
#include <stdio.h>
volatile long laps, watched, limit = 30000000;
long __attribute__((noipa)) twice(long n) { return n + n; }
long __attribute__((noipa)) spin(long n) { for (long i = 0; i < n; i++) laps += 0; return n; }
void __attribute__((noipa)) warm(void) {}
int main(void)
{
    long sum = 0;
    for (; laps < limit; laps++) {
        sum += twice(laps);
        if (laps == 20000000)
            warm();
        if (laps == 25000000)
            watched = 1;
    }
    printf("%ld\\n", sum);
    return sum != limit * (limit - 1);
}
"""


@pytest.fixture
def warm(build):
    """Stopped in a loop that has long been hot, and so runs as a trace."""
    with Gdb(build("hot.c", "-O1", text=HOT_LOOP), stub=[*SOFT, "--size", "4k"]) as gdb:
        gdb("break main", "continue", "record btrace", "break warm", "continue")
        yield gdb


def test_a_new_breakpoint_is_hit_in_hot_code(warm):
    warm("break twice", "continue")
    assert int(warm.value("laps")) == 20000001
    warm("delete")
    assert "exited normally" in warm("continue")


def test_a_hardware_breakpoint_and_a_watchpoint_too(warm):
    warm("watch watched", "continue")
    assert int(warm.value("laps")) == 25000000
    warm("hbreak twice", "continue")
    assert int(warm.value("laps")) == 25000001


def test_code_that_gdb_patches_runs_as_patched(warm):
    warm("set *(int *)twice = 0xc3c031")  # xor eax, eax ; ret
    assert "exited with code 01" in warm("continue")


def test_a_call_by_gdb_leaves_the_history_alone(warm):
    before = warm("record function-call-history 1,12"), warm("info record")
    assert int(warm.value("spin(100000)")) == 100000
    assert (warm("record function-call-history 1,12"), warm("info record")) == before
    warm("reverse-stepi")
    assert "main" in warm("info symbol $pc")


def test_record_stop_takes_the_recorder_out_of_the_program(warm):
    pid = re.search(r"process (\d+)", warm("info inferiors"))[1]
    maps = Path(f"/proc/{pid}/maps")
    assert "memfd:trstub" in maps.read_text()
    warm("record stop")
    assert not re.search("memfd:trstub|/dev/zero", maps.read_text())
    warm("record btrace", "watch watched", "continue")
    assert "twice" in warm("record function-call-history")


def test_an_exec_by_the_32_bit_system_call(build):
    program = build("old_exec.c", "-no-pie", text='''
        int main(void) {
            static char path[] = "/bin/true";
            static unsigned argv[2];
            argv[0] = (unsigned long)path;
            __asm__ volatile("int $0x80" : : "a"(11), "b"(path), "c"(argv), "d"(0) : "memory");
            return 3;
        }''')
    if run([program], status=None).returncode:
        pytest.skip("this kernel has no 32-bit system calls")
    run(["trstub", "run", "--recorder", "soft", "--", program])
