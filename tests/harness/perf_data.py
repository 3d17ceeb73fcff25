"""The perf.data that `perf record -e intel_pt//u` leaves, from a simulated machine's CPUs."""

import struct
from pathlib import Path

from .processes import run

PT_TYPE, PT_ID, DUMMY_ID = 11, 21, 22
# perf's clock is in nanoseconds, and its zero is not the counter's.
TIME_SHIFT, TIME_MULT, TIME_ZERO = 10, 512, 2**64 - 12345
IP, TID, TIME, CPU, IDENTIFIER = 1, 2, 4, 0x80, 0x10000
LOST, COMM, EXIT, FORK, MMAP2, AUX, SWITCH = 2, 3, 4, 7, 10, 11, 14


def record(kind, fields, misc=0):
    fields += bytes(-len(fields) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(fields)) + fields


def kernel_record(tsc, cpu, pid, tid, kind, fields, misc=0):
    time = (TIME_ZERO + (tsc * TIME_MULT >> TIME_SHIFT)) % 2**64
    fields += bytes(-len(fields) % 8)
    return record(kind, fields + struct.pack("<IIQQQ", pid, tid, time, cpu, DUMMY_ID), misc)


def from_line(tsc, cpu, kind, pid, tid, *more):
    """A line of the simulator's file `records` as the kernel's record."""
    tsc, cpu, pid, tid = int(tsc), int(cpu), int(pid), int(tid)
    if kind in ("in", "out"):
        rest = SWITCH, b"", 0x2000 * (kind == "out")
    elif kind == "exec":
        rest = COMM, struct.pack("<II", pid, tid) + more[0].encode() + b"\0", 0x2000
    elif kind == "fork":
        rest = FORK, struct.pack("<4I8x", int(more[0]), pid, int(more[1]), tid)
    elif kind == "exit":
        rest = EXIT, struct.pack("<4I8x", pid, pid, tid, tid)
    elif kind == "lost":
        rest = LOST, struct.pack("<QQ", DUMMY_ID, 1)
    else:
        begin, end = (int(address, 16) for address in more[0].split("-"))
        fields = struct.pack("<IIQQQ24xII", pid, tid, begin, end - begin, int(more[2], 16),
                             7 if "w" in more[1] else 5, 2)
        rest = MMAP2, fields + (more[5] if more[5:] else "//anon").encode() + b"\0", 2
    return kernel_record(tsc, cpu, pid, tid, *rest)


def in_two(cpu, packets):
    """A CPU stops only between packets, and perf relies on that."""
    cut = packets.index(b"\x02\x82" * 8, 100)
    return [(0, packets[:cut]), (cut, packets[cut:])]


class PerfRecording:
    """`lines` are the kernel's records, and `packets` has each CPU's. A test may change both."""

    def __init__(self, machine, cpus):
        self.lines = list(map(str.split, (machine.folder / "records").read_text().splitlines()))
        self.packets = [(machine.folder / f"cpu{cpu}").read_bytes() for cpu in range(cpus)]

    def write(self, spans=None, *, pipe=False, compressed=False, snapshots=False, extra=b""):
        """`spans` gives a CPU's (position, packets) from its number and its packets."""
        spans = spans or in_two
        info = [PT_TYPE, TIME_SHIFT, TIME_MULT, TIME_ZERO, 1, 0x400, 0x800, 2, snapshots, 1, 0x200,
                0x3c000, 200, 2, 2, 0, 0]
        # perf empties one CPU's ring after another.
        by_cpu = sorted(self.lines, key=lambda line: line[1])
        kernels = b"".join(from_line(*line) for line in by_cpu) + extra
        if compressed:
            Path("records").write_bytes(kernels)
            run(["zstd", "-qf", "records"])
            stream = Path("records.zst").read_bytes()
            kernels = b"".join(struct.pack("<IHH", 81, 0, 8 + len(part)) + part
                               for part in (stream[i:i + 333] for i in range(0, len(stream), 333)))
        records = record(70, struct.pack(f"<Q{len(info)}Q", 1, *info))
        for cpu, packets in enumerate(self.packets):
            for position, part in spans(cpu, packets):
                part += bytes(-len(part) % 8)
                records += record(71, struct.pack("<QQQIiII", len(part), position,
                                                  int(self.lines[-1][0]), cpu, -1, cpu, 0)) + part
        records += kernels
        common = IP | TID | TIME | CPU | IDENTIFIER
        attrs = [(struct.pack("<IIQQQQQ80x", kind, 128, config, 1, common, 0, flags), id)
                 for kind, config, flags, id in [(PT_TYPE, 0x18600, 0x40062, PT_ID),
                                                 (1, 9, 0x5842362, DUMMY_ID)]]
        if pipe:
            header = b"PERFILE2" + struct.pack("<Q", 16)
            header += b"".join(record(64, attr + struct.pack("<Q", id)) for attr, id in attrs)
        else:
            header = b"PERFILE2" + struct.pack("<8Q32xQQ", 104, 144, 120, 288, 408, len(records),
                                               0, 0, PT_ID, DUMMY_ID)
            header += b"".join(attr + struct.pack("<QQ", 104 + 8 * i, 8)
                               for i, (attr, _) in enumerate(attrs))
        Path("perf.data").write_bytes(header + records)
        return "perf.data"
