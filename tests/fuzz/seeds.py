"""Makes the seeds of each target, mostly by recording subject.c."""

import os
import re
import signal
import struct
from pathlib import Path

from harness import SOURCE, formats, run
from harness.simulated import Machine

HERE = SOURCE / "tests" / "fuzz"
# The ways in which fuzz_read can read a file.
VIEWS = range(3 + len(re.findall(r'(?m)^\t"[a-z]+ .*FILE.*",$', (HERE / "harness.c").read_text())))
PROBES = ["-a", "--leaks", "take:give", "-E", "syscalls",
          "--probe", "work *item item->name:string id=item->id:bytes4 do stacktrace",
          "--probe", "leaf n if n > 1 do history 3", "--probe", "tail do count"]


def compile_program(source, *flags, output):
    run(["gcc", "-g", "-D_GNU_SOURCE=", "-o", output, source, *flags])
    return Path(output).resolve()


def record_subject():
    """Leaves cores and traces in the current folder, and returns their contents by name."""
    Path("modules").mkdir(exist_ok=True)
    program = compile_program(HERE / "subject.c", "-O2", "-static", "-nostdlib",
                              "-fno-stack-protector", "-Wl,--build-id", output="modules/subject")
    hardware = Machine(compile_program).trstub
    files = {}
    for name, trstub, options in [
        ("subject.trace", ["trstub"], ["record", "--recorder=soft", *PROBES]),
        ("untimed.trace", ["trstub"], ["record", "--recorder=soft", "--no-time"]),
        ("filtered.trace", ["trstub"], ["record", "--recorder=soft", "-D", "3"]),
        ("values.trace", ["trstub"], ["record", "--values"]),
        ("pt.trace", hardware, ["record", "--recorder=pt"]),
        ("bts.trace", hardware, ["record", "--recorder=bts"]),
        ("subject.core", ["trstub"], ["run", "--recorder=soft"]),
        ("values.core", ["trstub"], ["run", "--values"]),
        ("pt.core", hardware, ["run", "--recorder=pt"]),
    ]:
        run(["env", "-i", f"PATH={os.environ['PATH']}", *trstub, *options, "-o", name, "--",
             program], status=-signal.SIGILL)
        files[name] = Path(name).read_bytes()
    return files


def small_values(body):
    """Keeps only the start of each piece of memory, and of each XSAVE area."""
    return b"".join(formats.value_record(kind, tid, address, data[:{4: 576, 7: 16}.get(kind)])
                    for kind, tid, address, data in formats.value_records(body))


def small_chunks(chunks):
    """Without the vDSO, which is most of the bytes and which the subject never calls."""
    return [chunk._replace(body=b"") if b"[vdso]" in chunk.fields
            else chunk._replace(body=small_values(chunk.body)) if chunk.type == formats.VALUES
            else chunk for chunk in chunks]


def taken_apart(chunks, shrink=small_chunks):
    """A trace as trace.c takes it."""
    return b"".join(formats.SYNC + struct.pack("<BBH", chunk.type, chunk.type == formats.PATHS,
                                               len(chunk.fields)) + chunk.fields + chunk.body
                    for chunk in shrink(chunks))


def small_core(whole, plain=False):
    """Keeps the start of each segment, or of the stack its used part."""
    def small_note(name, kind, contents):
        if name == b"TRSTUB":
            return None if plain else formats.trace(small_chunks(formats.chunks(contents)))
        return contents[:1024]

    def small_segment(segment, contents):
        if segment.type != formats.PT_LOAD:
            return segment, contents
        skip = (len(contents) - len(contents.lstrip(b"\0"))) & ~63
        return segment._replace(address=segment.address + skip, size=segment.size - skip), \
            contents[skip:skip + 768]
    whole = formats.with_notes(whole, small_note)
    return formats.core([small_segment(*part) for part in formats.segments(whole)])


def packed_file():
    """The start of the subject, in two parts."""
    path = str(Path("modules/subject").resolve())
    return [formats.Chunk(formats.FILE, formats.fields(path, b"", 0, path, at, 128),
                          Path(path).read_bytes()[at:at + 64]) for at in (0, 64)]


def with_more_values(chunks):
    """Replaces the log by one with a later snapshot, repeated pieces, and a stop."""
    def block(sequence, flags, ticks, *records):
        return formats.Chunk(formats.VALUES, formats.fields(pid, 9, sequence, flags, ticks, 5, ""),
                             b"".join(formats.value_record(*each) for each in records))

    def event(ticks, *records):
        return (0, pid, 0, struct.pack("<5Q", ticks, 0, 0, 0, 0)), *records, (1, 0, 0, b"")
    start = next(each.fields for each in chunks if each.type == formats.VALUES)
    size = next(at for at, byte in enumerate(start) if byte < 128) + 1
    pid = sum((byte & 127) << 7 * at for at, byte in enumerate(start[:size]))
    repeat = 14, 0, 0x400000, struct.pack("<IIQ", 9, 64, 0)
    return [*small_chunks(each for each in chunks if each.type != formats.VALUES),
            block(0, 7, 1, *event(0, (7, 0, 0x400000, bytes(16 << 10)))), block(1, 0, 9, *event(8)),
            block(2, 7, 9, *event(8, repeat)), block(3, 0, 12, *event(11, repeat)),
            block(4, 16, 10)]


def perf_files(files):
    """The subject's packets: raw, as perf writes them to a pipe, and in a file with features."""
    def record(kind, fields, misc=2):
        fields += bytes(-len(fields) % 8)
        return struct.pack("<IHH", kind, misc, 8 + len(fields)) + fields

    def mapping(path, time):
        return record(10, struct.pack("<IIQQQ24xII16sIIQ", 7, 7, 0x401000, 4096, 4096, 5, 2, path,
                                      7, 7, time))
    packets = b"".join(chunk.body for chunk in formats.chunks(files["pt.trace"])
                       if chunk.type == formats.PT)
    info = struct.pack("<16Q", 1, 11, 0, 1, 0, 1, 0x400, 0x800, 0, 0, 0, 0x200, 0x3c000, 200, 2, 2)
    records = record(70, info) + record(3, struct.pack("<II8s", 7, 7, b"subject"))
    records += mapping(b"/other", 1) + mapping(b"/subject", 2) + mapping(b"[vdso]", 2**60)
    records += record(11, struct.pack("<QQQII", 0, len(packets) - 8, 1, 7, 7))
    for position, part in (0, packets[:48]), (48, packets[48:]):
        records += record(71, struct.pack("<QQQIIiI", len(part), position, 9, 0, 7, -1, 0)) + part
    attr = struct.pack("<IIQQQQQ16x", 11, 64, 0x18600, 1, 0x10007, 0, 0x40160)
    features = [record(0, struct.pack("<I24x8s", 7, b"/other")), b"\x18\0\0\0GenuineIntel,6,78,3\0"]
    after = 104 + 80 + len(records) + 32
    sections = struct.pack("<4Q", after, len(features[0]), after + len(features[0]), 24)
    header = struct.pack("<8s6Q16xQ24x", b"PERFILE2", 104, 80, 104, 80, 184, len(records), 0x204)
    # The same records as a CPU's, with a thread that comes, forks and goes.
    per_cpu = record(70, info[:80] + b"\1" + info[81:]) + records[len(info) + 8:]
    for time, (kind, fields, misc) in enumerate(
            [(14, b"", 0), (7, struct.pack("<4I8x", 8, 7, 8, 7), 0), (14, b"", 0x2000)]):
        per_cpu += record(kind, fields + struct.pack("<IIQQQ", 7, 7, 3 + time, 0, 0), misc)
    per_cpu = per_cpu.replace(struct.pack("<Ii", 7, -1), struct.pack("<Ii", 7, 0))
    cpu_attr = struct.pack("<IIQQQQQ16x", 11, 64, 0x18600, 1, 0x10087, 0, 0x40160)
    pipe = struct.pack("<8sQ", b"PERFILE2", 16)
    return [packets, pipe + record(64, attr) + records, pipe + record(64, cpu_attr) + per_cpu,
            header + attr + bytes(16) + records + sections + b"".join(features)]


def packet_streams():
    """Each line of packets.txt, with the text in braces as hex; and each packet that is served."""
    lines = re.sub(r"{(.*?)}", lambda text: text[1].encode().hex(), lines_of("packets.txt"))
    names = re.findall(r'^\t{"([^"]+)", [a-z_]+[,}]', "".join(
        path.read_text() for path in sorted(SOURCE.glob("server/rsp/packets/*.c"))), re.M)
    return ["".join(f"${payload}#00" for payload in line.split()).encode()
            for line in [*lines.splitlines(), *(f"{name} {name}:1,1" for name in names)]]


def lines_of(name):
    return re.sub(r"^#.*\n", "", (HERE / name).read_text(), flags=re.M)


def agent_expressions():
    """Each operation with a full stack, and a printf of each kind of conversion."""
    stack = b"\x22\x01" * 12
    text = b"%d %-5hhu %#.3lx %+o %c %.2s %p %%\\n\\101\0"
    return [*(stack + bytes([opcode, 0, 1, 0x27]) + b"\x27" * 8 for opcode in range(0x35)),
            stack + b"\x34\x07" + struct.pack(">H", len(text)) + text + b"\x27", b"3,220127"]


def make_seeds():
    """Fills the current folder, in which the targets then run. Their seeds are in seeds/TARGET."""
    files = record_subject()
    cores = [small_core(files["subject.core"]), small_core(files["subject.core"], plain=True),
             small_core(files["pt.core"])]
    traces = [taken_apart(formats.chunks(data)) for name, data in files.items()
              if name not in ("pt.core", "values.core")]
    # Only the server and `info` read values.
    trailer = formats.encode_trailer(small_chunks(formats.trailer(files["values.core"]))
                                     + packed_file())
    values = list(formats.chunks(files["values.trace"]))
    value_traces = [taken_apart(values + packed_file()),
                    taken_apart(with_more_values(values), list)]

    def chosen(inputs, choices):
        return [bytes([choice]) + data for data in inputs for choice in choices]
    for target, inputs in {
        "agent": agent_expressions(),
        "core": chosen(cores, VIEWS)
        + chosen([small_core(files["values.core"]) + trailer], range(4)),
        "packets": chosen(packet_streams(), range(2)),
        "perf": chosen(perf_files(files), VIEWS),
        "text": lines_of("text.txt").encode().splitlines(),
        "trace": chosen(traces, VIEWS) + chosen(value_traces, range(4)),
    }.items():
        Path("seeds", target).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            Path("seeds", target, str(number)).write_bytes(data)
