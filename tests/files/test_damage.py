"""Cores and traces with damage at random. TRSTUB_DAMAGED_FILES=1000 tries more of them."""

import gzip
import os
import random
import subprocess
from pathlib import Path

import pytest
from fuzz.seeds import record_subject
from harness import formats, gdb_batch, run
from harness.processes import TIMEOUT
from harness.views import crash, record, report, trview

COUNT = int(os.environ.get("TRSTUB_DAMAGED_FILES", 36))
# Time is counted on the CPU, so that a busy machine does not fail the test.
LIMITS = ["prlimit", "--cpu=10", f"--as={4 * 10**9}", "--core=0"]
VIEWS = [
    ["info"], ["history", "--backtrace"], ["insns", "-n", "2000"], ["packets"], ["replay"],
    ["report"], ["graph"], ["timeline"], ["annotate"], ["events"], ["leaks"], ["export"],
]
EXPORTS = ["chrome", "folded", "flamegraph", "dot", "lcov", "callgrind", "perf"]
CONNECTING = ["QStartNoAckMode", "qSupported:multiprocess+;xmlRegisters=i386", "?", "g",
              "qXfer:threads:read::0,fff", "qXfer:libraries-svr4:read::0,fff",
              "qXfer:siginfo:read::0,fff", f"vFile:open:{b'/proc/1/maps'.hex()},0,0",
              f"qRcmd,{b'status'.hex()}", "Qbtrace:pt", "qXfer:btrace:read:all:0,fff",
              "Qbtrace:off", "Qbtrace:bts", "qXfer:btrace:read:all:0,fff"]


def spoil(chance, data, places):
    """Flips bits, or overwrites a run, within one of the ranges in `places`."""
    begin, end = chance.choice(places)
    end = min(end, len(data))
    if begin >= end:
        return
    at = chance.randrange(begin, end)
    size = min(chance.choice([1, 2, 4, 8, 64, 4096]), end - at)
    source = chance.randrange(len(data) - size + 1)
    data[at:at + size] = chance.choice([
        bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1:at + size],
        chance.randbytes(size), bytes(size), b"\xff" * size, data[source:source + size]])


def spoil_inside(chance, whole):
    """Damages the fields and the plain bodies of chunks, and writes them as sound ones."""
    chunks = list(formats.chunks(whole))
    for _ in range(chance.randint(1, 8)):
        index = chance.randrange(len(chunks))
        part = chance.choice(["fields", "body", "body"])
        data = bytearray(getattr(chunks[index], part))
        spoil(chance, data, [(0, len(data))])
        chunks[index] = chunks[index]._replace(**{part: bytes(data)})
    if chance.random() < 0.3:
        chunks.insert(chance.randrange(len(chunks)), chunks.pop(chance.randrange(len(chunks))))
    if whole.startswith(formats.HEADER):
        return formats.trace(chunks)
    return formats.with_notes(whole, lambda name, _, contents:
                              formats.trace(chunks) if name == b"TRSTUB" else contents)


def damaged(chance, whole):
    has_chunks = formats.HEADER in whole
    how = chance.choice(["cut", "spoil", "spoil", "packed", *["mend", "inside"] * 2 * has_chunks])
    if how == "inside":
        return spoil_inside(chance, whole)
    data = bytearray(gzip.compress(whole, 1, mtime=0) if how == "packed" else whole)
    # Most of a core is memory, and most of a trace is bodies, so aim at the rest too.
    chunks = list(formats.chunks(whole)) if has_chunks else []
    places = [(0, len(data))]
    if how != "packed":
        places += [(chunk.begin, chunk.end) for chunk in chance.sample(chunks, min(len(chunks), 6))]
    if data.startswith(b"\x7fELF"):
        places += [(0, 1024), *((each.offset, each.offset + min(each.stored, 8192))
                                for each, _ in formats.segments(whole)
                                if each.type == formats.PT_NOTE)] * 2
    if how == "cut":
        return data[:chance.randrange(*chance.choice(places))]
    for _ in range(chance.choice([1, 3, 10, 30])):
        spoil(chance, data, places)
    if how == "mend":
        formats.mend_checksums(data, [chunk.begin for chunk in chunks])
    return data


def commands(chance, function):
    for view in VIEWS:
        extra = {"annotate": [function],
                 "export": ["--format", chance.choice(EXPORTS), "-o", "exported"]}
        yield ["trview", *view, "damaged", *extra.get(view[0], [])]
    yield ["trstub", "--core", "damaged"]


def test_any_damage_gives_what_is_left_or_a_message(build):
    files = [(data, "work") for data in record_subject().values()]
    program = build("calls/winding.c", "-O1")
    gdb_batch(program, "run", "gcore plain.core", target="")
    options = ["-A", "choose", "--leaks", "malloc:free"]
    files += [(Path(name).read_bytes(), "main") for name in (
        "plain.core", crash(program, "signals"), record(program, options=options, status=None))]
    packets = "".join(f"${each}#{sum(each.encode()) % 256:02x}" for each in CONNECTING).encode()
    statuses, failures = [], []
    for seed in range(COUNT):
        chance = random.Random(seed)
        whole, function = files[seed % len(files)]
        Path("damaged").write_bytes(damaged(chance, whole))
        for command in commands(chance, function):
            result = subprocess.run([*LIMITS, *command], input=packets, timeout=TIMEOUT,
                                    stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            statuses.append(result.returncode)
            explained = result.stderr and b"out of memory" not in result.stderr
            if result.returncode and not (result.returncode == 1 and explained):
                Path(f"damaged.{seed}").write_bytes(Path("damaged").read_bytes())
                failures.append((seed, command, result.returncode, result.stderr[-200:]))
    print(f"{COUNT} files: {statuses.count(0)} runs gave 0, and {statuses.count(1)} gave 1")
    assert failures == []
    assert statuses.count(0) > statuses.count(1) > 0


LONG_RUN = """
__attribute__((noipa)) int first(int n) { return n + 1; }
__attribute__((noipa)) int middle(int n) { return n + 2; }
__attribute__((noipa)) int last(int n) { return n + 3; }
int main(void) { first(0); for (int i = 0; i < 400000; i++) middle(i); return last(-3); }
"""


@pytest.mark.parametrize("part, offset", [("sync", 0), ("size", 13), ("fields", 29), ("body", -3)])
def test_a_damaged_chunk_is_reported_and_the_rest_is_shown(build, part, offset):
    trace = Path(record(build("long_run.c", "-O1", text=LONG_RUN), options=["--recorder=soft"]))
    data = bytearray(trace.read_bytes())
    pieces = [chunk for chunk in formats.chunks(bytes(data)) if chunk.type == formats.BLOCKS]
    assert len(pieces) > 2
    lost = pieces[len(pieces) // 2]
    data[(lost.end if offset < 0 else lost.begin) + offset] ^= 0x10
    trace.write_bytes(data)
    message = f"the chunk at offset {lost.begin} is damaged"
    assert message in trview("report", trace).stderr
    rows = report(trace)
    assert rows["first"]["calls"] == rows["last"]["calls"] == 1
    assert 400000 - len(lost.body) // 4 <= rows["middle"]["calls"] < 400000
    assert "gap: the trace is damaged" in trview("replay", "-H", "middle", trace).stdout


def test_a_trace_whose_first_bytes_are_damaged_still_reads(build):
    trace = Path(record(build("long_run.c", "-O1", text=LONG_RUN)))
    trace.write_bytes(bytes(12) + trace.read_bytes()[12:])
    assert "the header of the trace is damaged" in run(["trview", "info", trace]).stderr
    assert report(trace)["middle"]["calls"] == 400000
