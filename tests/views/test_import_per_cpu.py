"""trview import, for the file that perf writes by default: a trace for each CPU."""

import copy
import random
import re
import shutil
import signal
import struct
from collections import defaultdict
from pathlib import Path

import pytest
from harness import run
from harness.perf_data import AUX, PerfRecording, kernel_record
from harness.simulated import Machine, bare, instructions_by_thread

CPUS = 2
PSB = b"\x02\x82" * 8


def simulate(build, command, status=0, **knobs):
    """What perf would have of a run, and each thread's history as its own PT gives it."""
    machine = Machine(build, cpus=CPUS, **knobs)
    for name in "records", *(f"cpu{cpu}" for cpu in range(CPUS)):
        machine.log(name)
    run([*machine.trstub, "record", "--recorder", "pt", "-o", "own", "--", *command], status=status)
    return PerfRecording(machine, CPUS), by_tid("own")


def by_tid(trace):
    tids = re.findall(r"^ *thread (\d+)", run(["trview", "info", trace]).stdout, re.M)
    return dict(zip(map(int, tids), instructions_by_thread(trace), strict=True))


def imported(file):
    run(["trview", "import", "--perf", file, "-o", "trace"])
    return by_tid("trace")


def by_perf(file):
    if not shutil.which("perf") or run(["perf", "version"], status=None).returncode:
        pytest.skip("perf is not installed")
    histories = defaultdict(list)
    listed = run(["perf", "script", "-f", "-i", file, "--itrace=i1i", "-F", "tid,ip"]).stdout
    for tid, address in map(str.split, listed.splitlines()):
        histories[int(tid)].append(int(address, 16))
    return histories


def assert_only_gaps(histories, truths):
    """Each history is the true one, apart from its ends and from what its gaps stand for."""
    for tid, history in histories.items():
        rest = "".join(f"{address} " for address in truths[tid])
        for part in "".join(f"{item} " for item in history).split("gap "):
            rest = rest[rest.index(part) + len(part):]


@pytest.fixture
def workers(build, made={}):
    """Three threads that move between the CPUs, on a machine whose counter has outgrown PT."""
    if not made:
        program = build("workers.c", "-O1", "-static")
        made["run"] = program, *simulate(build, [program, 2, 1500], -signal.SIGABRT,
                                         counter=5 << 56)
    return copy.deepcopy(made["run"])


def test_threads_have_the_history_that_step_and_perf_give(workers):
    program, recording, own = workers
    assert len({tuple(line[1:5]) for line in recording.lines if line[2] == "in"}) == 3 * CPUS
    histories = imported(recording.write())
    assert histories == own
    assert re.search(r"\b2 +work$", run(["trview", "report", "trace"]).stdout, re.M)
    run([*bare(), "trstub", "record", "--recorder", "step", "-o", "stepped", "--", program, 2,
         1500], status=-signal.SIGABRT)
    parked = int(re.search(r"(\w+) T parked", run(["nm", program]).stdout)[1], 16)
    assert ([history[:history.index(parked)] for history in histories.values() if parked in history]
            == [history[:history.index(parked)] for history in by_tid("stepped").values()
                if parked in history])
    assert histories == by_perf("perf.data")


def test_times_are_by_the_traced_machines_clock(workers):
    _, recording, _ = workers
    imported(recording.write())
    seconds = (int(recording.lines[-1][0]) - int(recording.lines[0][0])) / 2e9
    folded = run(["trview", "export", "--format", "folded", "trace"]).stdout.splitlines()
    in_main = sum(int(line.split()[-1]) for line in folded if line.startswith("main")) / 1e9
    info = run(["trview", "info", "trace"]).stdout
    duration, unit = re.search(r"duration +(\S+) +(m?s)", info).groups()
    assert 0 < in_main < seconds
    assert float(duration) / (1000 if unit == "ms" else 1) == pytest.approx(seconds, rel=0.05)


@pytest.mark.parametrize("form", [dict(pipe=True), dict(compressed=True),
                                  dict(pipe=True, compressed=True)], ids=str)
def test_pipes_and_compressed_records(workers, form):
    _, recording, own = workers
    file = recording.write(**form)
    run(["sh", "-c", f"cat {file} | trview import --perf - -o trace"])
    assert by_tid("trace") == own


def snapshots(size, step):
    """A ring of that size, which is read each time that it has taken `step` more bytes."""
    def spans(cpu, packets):
        ends = [*range(step, len(packets), step), len(packets)]
        for before, end in zip([0, *ends], ends):
            begin = before if end <= size else end - size
            yield begin % size, packets[begin:end]
    return spans


def test_the_overlap_of_snapshots_counts_once(workers):
    _, recording, own = workers
    assert min(map(len, recording.packets)) > 5000
    histories = imported(recording.write(snapshots(4096, 1203), snapshots=True))
    assert histories == own


def test_what_lies_between_snapshots_is_a_gap(workers):
    _, recording, own = workers
    histories = imported(recording.write(snapshots(1024, 2500), snapshots=True))
    assert all("gap" in history for history in histories.values())
    assert_only_gaps(histories, own)


@pytest.mark.parametrize("loss", ["truncated", "overflow", "records"])
def test_a_loss_on_one_cpu_is_a_gap_in_each_thread_that_it_touches(workers, loss):
    _, recording, own = workers
    packets, extra = recording.packets[1], b""
    end = packets.index(PSB, len(packets) * 3 // 4)
    begin = packets.index(PSB, len(packets) * 2 // 3)
    if loss == "truncated":
        recording.packets[1] = packets[:begin] + packets[end:]
        time = int(recording.lines[0][0])
        extra = kernel_record(time, 1, 0, 0, AUX, struct.pack("<3Q", 0, begin, 1))
    elif loss == "overflow":
        recording.packets[1] = packets[:begin] + b"\x02\xf3" + packets[end:]
    else:
        switches = [line for line in recording.lines if line[1] == "1" and line[2] in ("in", "out")]
        *dropped, last = switches[-40:-20]
        recording.lines = [line for line in recording.lines if line not in dropped]
        last[2] = "lost"
    histories = imported(recording.write(extra=extra))
    assert any("gap" in history for history in histories.values())
    assert_only_gaps(histories, own)


FORKS = """
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    if (argc > 1 && !fork())
        execv(argv[1], argv + 1);
    wait(0);
}
"""


@pytest.mark.parametrize("knob", ["trace_kernel", "bdm70"])
def test_children_and_execs(build, knob):
    first, second = (build("forks.c", "-static", level, text=FORKS) for level in ("-O0", "-O2"))
    recording, own = simulate(build, [first, second], **{knob: True})
    assert len(own) == 2 and imported(recording.write()) == own
    assert re.search(r"\b2 +main$", run(["trview", "report", "trace"]).stdout, re.M)


def test_code_that_was_patched_is_a_gap(build):
    program = build("rewrites.c", "-O1", "-static")
    recording, _ = simulate(build, [program, "restored"])
    main, _ = imported(recording.write()).values()
    symbols = run(["nm", program]).stdout
    own, begin, end = (int(re.search(rf"(\w+) \w {name}$", symbols, re.M)[1], 16)
                       for name in ("own", "begin", "end"))
    assert "gap" in main[main.index(begin):main.index(end)] and own not in main


def test_damage_is_imported_or_refused(workers):
    _, recording, _ = workers
    chance = random.Random(1)
    statuses = set()
    for round in range(20):
        data = bytearray(Path(recording.write(compressed=round % 2, pipe=round % 3)).read_bytes())
        for _ in range(30):
            data[chance.randrange(16, len(data) >> round % 4)] = chance.choice([0, 1, 0x80, 0xff])
        Path("bad").write_bytes(data)
        status = run(["trview", "import", "--perf", "bad", "-o", "trace"], status=None).returncode
        statuses.add(status)
        if status == 0:
            run(["trview", "info", "trace"])
    assert statuses == {0, 1}
