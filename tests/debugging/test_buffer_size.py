"""How much history `set record btrace ... buffer-size` keeps."""

import re

import pytest
from harness import Gdb
from harness.oracle import assert_same, recording, single_step, workload
from harness.random_flow import random_workload


def recorded(gdb):
    """The buffer's size in kB, and how many instructions it holds."""
    info = gdb("info record")
    assert "(0 gaps)" in info
    size, unit = re.search(r"Buffer size: (\d+)([kM])B", info).groups()
    return int(size) << (10 * (unit == "M")), int(re.search(r"Recorded (\d+) instr", info)[1])


@pytest.mark.parametrize("format", ["pt", "bts"])
def test_the_default_holds_half_a_million_instructions(build, format):
    with recording(workload(build, "long_run.S", "-DLAPS=125000"), "soft", format) as gdb:
        gdb("continue")
        assert recorded(gdb)[1] >= 500_000


@pytest.mark.parametrize("stub,count", [([], 1_000_000), (["--size", "8M"], 1_200_002)])
def test_gdb_gets_the_newest_million_unless_a_size_is_given(build, stub, count):
    program = build("laps.c", text='''int main(void) { __asm__(
        "begin: mov $12000, %ecx; 1: .rept 98; nop; .endr; dec %ecx; jnz 1b; nop; end:"); }''')
    with Gdb(program, stub=["--recorder", "soft", *stub]) as gdb:
        gdb("tbreak *begin", "continue", "record btrace", "break *end", "continue")
        assert recorded(gdb)[1] == count


def test_a_size_of_64_mib_is_honoured(build):
    program = workload(build, "long_run.S", "-DLAPS=125000")
    counts = {}
    for size in (32, 65536):
        setting = f"set record btrace pt buffer-size {size << 10}"
        with recording(program, "soft", "pt", setting) as gdb:
            gdb("continue")
            reported, counts[size] = recorded(gdb)
            assert reported == size
    assert 8_000 < counts[32] < 400_000
    assert counts[65536] > 500_000


@pytest.mark.parametrize("recorder", ["soft", "step"])
@pytest.mark.parametrize("format", ["pt", "bts"])
@pytest.mark.parametrize("name", ["libc", "random"])
def test_a_wrapped_ring_is_an_exact_suffix(build, recorder, format, name):
    program = workload(build, "libc.c") if name == "libc" else random_workload(build, 1)
    setting = f"set record btrace {format} buffer-size 4096"
    with recording(program, recorder, format, setting) as gdb:
        truth = single_step(build, gdb, program).addresses
        gdb("stepi 20", "info record", "continue")
        history = gdb.history()
        assert recorded(gdb)[0] == 4
        assert 300 < len(history) < len(truth)
        assert_same(gdb, history, truth[-len(history):])
