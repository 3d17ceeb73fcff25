"""Cores and traces with damage at random. TRSTUB_DAMAGED_FILES=1000 tries more of them."""

import os
import random
import subprocess
from pathlib import Path

import pytest
from fuzz.seeds import record_subject
from harness import formats, gdb_batch, run
from harness.damage import CONNECTING, LIMITS, damaged
from harness.processes import TIMEOUT
from harness.views import crash, record, report, trview

COUNT = int(os.environ.get("TRSTUB_DAMAGED_FILES", 36))
VIEWS = [
    ["info"], ["history", "--backtrace"], ["insns", "-n", "2000"], ["packets"], ["replay"],
    ["report"], ["graph"], ["timeline"], ["annotate"], ["events"], ["leaks"], ["export"],
]
EXPORTS = ["chrome", "folded", "flamegraph", "dot", "lcov", "callgrind", "perf"]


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
    assert 400000 - formats.word_count(lost) <= rows["middle"]["calls"] < 400000
    assert "gap: the trace is damaged" in trview("replay", "-H", "middle", trace).stdout


def test_a_trace_whose_first_bytes_are_damaged_still_reads(build):
    trace = Path(record(build("long_run.c", "-O1", text=LONG_RUN)))
    trace.write_bytes(bytes(12) + trace.read_bytes()[12:])
    assert "the header of the trace is damaged" in run(["trview", "info", trace]).stderr
    assert report(trace)["middle"]["calls"] == 400000
