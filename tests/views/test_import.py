"""trview import: packets from real CPUs, and from the simulated one inside a perf.data."""

import random
import re
import shutil
import struct
from collections import namedtuple
from pathlib import Path

import pytest
from harness import run, shared_file
from harness.oracle import recording, single_step, workload
from harness.perf_data import record
from harness.simulated import Machine

CAPTURES = {"quipper/cpu0.pt": 9980, "quipper/cpu3.pt": 95129, "keeper/trace.pt": 7966}
PID, PT_TYPE = 4242, 11


def imported(*options):
    run(["trview", "import", *options, "-o", "trace"])
    return "trace"


def instructions(trace):
    listed = run(["trview", "insns", "--no-source", trace]).stdout
    return [int(address, 16) if address else "gap"
            for address in re.findall(r"^(?: +\d+ +(0x\w+)|\[gap)", listed, re.M)]


def damaged(data, seed):
    chance = random.Random(seed)
    data = bytearray(data[:chance.randrange(len(data) // 2, len(data))])
    for _ in range(seed * 10):
        data[chance.randrange(400, len(data))] ^= 1 << chance.randrange(8)
    return data


@pytest.mark.parametrize("name", CAPTURES)
def test_real_captures_have_their_packets(name):
    trace = imported("--pt", shared_file(f"data/{name}"), "--cpu", "6/78/3")
    lines = run(["trview", "packets", trace]).stdout.splitlines()
    assert lines[-1] == f"{CAPTURES[name]} packets" and len(lines) == CAPTURES[name] + 1
    assert re.search(r"recorder +pt", run(["trview", "info", trace]).stdout)
    assert "--elf" in run(["trview", "history", trace]).stderr


@pytest.mark.parametrize("cpu", [["--cpu", "6/78/3"], ["--cpu", "6/183/1"], ["--cpu", "19/1"], []])
def test_a_real_capture_is_undamaged_whether_or_not_libipt_knows_the_cpu(cpu):
    listed = run(["trview", "insns", imported("--pt", shared_file("data/quipper/cpu3.pt"), *cpu)])
    assert "[gap: " in listed.stdout and "damaged" not in listed.stdout


@pytest.mark.parametrize("name", CAPTURES)
def test_damaged_captures_give_gaps(name):
    Path("raw").write_bytes(damaged(shared_file(f"data/{name}").read_bytes(), 20))
    trace = imported("--pt", "raw")
    printed = run(["trview", "packets", trace]).stdout
    assert "[gap: " in printed and int(printed.split()[-2]) < CAPTURES[name]
    assert "[gap: " in run(["trview", "insns", trace]).stdout


Capture = namedtuple("Capture", "packets truth mappings")


@pytest.fixture
def capture(build):
    """What the simulated CPU emits for a program, what ran, and where its code was."""
    machine = Machine(build)
    emitted = machine.log("emitted")
    program = workload(build, "longjmp.c")
    with recording(program, "pt", "pt", trstub=machine.trstub) as gdb:
        truth = single_step(build, gdb, program).addresses
        before = emitted.stat().st_size
        gdb("continue")
        mappings = re.findall(r"(0x\w+) +(0x\w+) +0x\w+ +(0x\w+) +r-xp +(/.*\S)",
                              gdb("info proc mappings"))
    return Capture(emitted.read_bytes()[before:], truth,
                   [(*(int(number, 16) for number in row[:3]), row[3]) for row in mappings])


def elf_options(capture):
    return [f"--elf={path}@{begin - offset:#x}" for begin, _, offset, path in capture.mappings]


def test_raw_packets_decode_against_the_files_given(capture):
    Path("raw").write_bytes(capture.packets)
    assert instructions(imported("--pt", "raw", *elf_options(capture))) == capture.truth
    for seed in range(12):
        Path("raw").write_bytes(damaged(capture.packets, seed))
        listed = instructions(imported("--pt", "raw", *elf_options(capture)))
        assert listed[:50] == capture.truth[:50] and listed != capture.truth
        assert "gap" in listed or listed == capture.truth[:len(listed)]


def kernel_record(kind, fields, misc=2):
    fields += bytes(-len(fields) % 8)
    return record(kind, fields + struct.pack("<IIQ", PID, PID, 1), misc)


def perf_data(capture, spans, truncated_at=None, per_cpu=False):
    """As `perf record --per-thread -e intel_pt//u` lays it out. Spans are (position, packets)."""
    info = [PT_TYPE, 0, 1, 0, 0, 0x400, 0x800, 0, 0, per_cpu, 0x200, 0x3c000, 200, 2, 2]
    records = record(70, struct.pack(f"<Q{len(info)}Q", 1, *info))
    records += kernel_record(3, struct.pack("<II", PID, PID) + b"captured\0")
    for begin, end, offset, path in capture.mappings:
        fields = struct.pack("<IIQQQ24xII", PID, PID, begin, end - begin, offset, 5, 2)
        records += kernel_record(10, fields + path.encode() + b"\0")
    if truncated_at:
        records += kernel_record(11, struct.pack("<QQQ", 0, truncated_at, 1))
    for position, packets in spans:
        packets += bytes(-len(packets) % 8)
        records += record(71, struct.pack("<QQQIIiI", len(packets), position, 0, 0, PID, -1, 0))
        records += packets
    config = 0x400 | 0x200 | 6 << 14
    attr = struct.pack("<IIQQQQQ80xQQ", PT_TYPE, 128, config, 1, 0x10003, 0, 0x40060, 104, 8)
    header = b"PERFILE2" + struct.pack("<8Q32xQ", 104, 144, 112, 144, 256, len(records), 0, 0, 1)
    Path("perf.data").write_bytes(header + attr + records)
    return "perf.data"


def test_perf_data_joins_its_spans(capture):
    packets = capture.packets
    spans = [(0, packets[:101]), (101, packets[101:300]), (300, packets[300:])]
    trace = imported("--perf", perf_data(capture, spans))
    assert instructions(trace) == capture.truth
    assert re.search(rf"thread {PID}\n +name +captured", run(["trview", "info", trace]).stdout)


def test_perf_reads_the_same_history_from_that_file(capture):
    if not shutil.which("perf") or run(["perf", "version"], status=None).returncode:
        pytest.skip("perf is not installed")
    file = perf_data(capture, [(0, capture.packets)])
    listed = run(["perf", "script", "-f", "-i", file, "--itrace=i1i", "-F", "ip"]).stdout
    assert [int(word, 16) for word in listed.split()] == instructions(imported("--perf", file))


def test_a_truncation_in_perf_data_is_a_gap(capture):
    packets = capture.packets[:200] + capture.packets
    listed = instructions(imported("--perf", perf_data(capture, [(0, packets)], truncated_at=200)))
    gap = listed.index("gap")
    assert gap > 0 and listed == [*capture.truth[:gap], "gap", *capture.truth]


def test_damaged_perf_data_is_imported_or_refused(capture):
    whole = Path(perf_data(capture, [(0, capture.packets)])).read_bytes()
    chance = random.Random(1)
    statuses = set()
    for _ in range(40):
        data = bytearray(whole[:chance.randrange(len(whole) * 3 // 2)])
        for _ in range(3 * bool(data)):
            data[chance.randrange(min(len(data), 900))] = chance.choice([0, 1, 0x80, 0xff])
        Path("bad").write_bytes(data)
        status = run(["trview", "import", "--perf", "bad", "-o", "trace"], status=None).returncode
        statuses.add(status)
        if status == 0:
            run(["trview", "info", "trace"])
    assert statuses == {0, 1}


def test_mistakes_are_explained_and_write_nothing(capture):
    Path("raw").write_bytes(capture.packets)
    Path("text").write_text("no packets here")
    per_cpu = perf_data(capture, [(0, capture.packets)], per_cpu=True)
    for options, status, message in [
        (["--pt", "absent"], 1, "absent"),
        (["--pt", "text"], 1, "no PSB"),
        (["--pt", per_cpu], 1, "--perf"),
        (["--perf", "raw"], 1, "--pt"),
        (["--perf", per_cpu], 1, "--per-thread"),
        (["--pt", "raw", "--elf", "text"], 1, "not an x86-64 program"),
        (["--pt", "raw", "--elf", capture.mappings[0][3]], 1, "@ADDRESS"),
        (["--pt", "raw", "--cpu", "skylake"], 2, "6/78/3"),
        ([], 2, "one input"),
    ]:
        assert message in run(["trview", "import", *options, "-o", "trace"], status=status).stderr
        assert not Path("trace").exists()
