"""Files with values that come from elsewhere: an earlier release, another CPU, or a bad disk."""

import os
import random
import re
import resource
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from harness import SOURCE, Gdb, formats, run
from harness.damage import CONNECTING, LIMITS, damaged, spoil
from harness.processes import TIMEOUT, descendants

COUNT = int(os.environ.get("TRSTUB_DAMAGED_FILES", 8))
# Both are of version1.c, and must never be remade. In a folder with the program:
#   env -i trstub run --values -o values1.core ./version1 && trstub pack values1.core
#   env -i trstub record --values -o values1.trace ./version1 && trstub pack values1.trace
FIXTURES = [SOURCE / f"tests/fixtures/values1.{kind}.zst" for kind in ("core", "trace")]


def unpacked(fixture):
    return formats.zstd("ZSTD_decompress", fixture.read_bytes(), 1 << 24)


def serving(path):
    return Gdb(None, target=f"target remote | trstub --core {path}", before=["set sysroot target:"])


@pytest.mark.parametrize("fixture", FIXTURES, ids=["core", "trace"])
def test_the_first_files_of_their_kind_still_replay_and_only_confined(fixture):
    assert "exactly to its end" in run(["trstub", "check", fixture]).stdout
    with serving(fixture) as gdb:
        last = gdb.value("counter")
        gdb("watch counter", "reverse-continue")
        assert gdb.value("counter") != last and "version1.c" in gdb("frame")
        replays = [pid for pid in descendants(gdb.process.pid) if os.path.exists(f"/proc/{pid}/exe")
                   and "TracerPid:\t0" not in Path(f"/proc/{pid}/status").read_text()]
        assert replays
        for pid in replays:
            assert "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text()
            assert os.listdir(f"/proc/{pid}/fd") == []
            assert max(resource.prlimit(pid, resource.RLIMIT_CORE)) in (0, 1)


def test_a_recording_of_version_2_still_replays():
    with serving(SOURCE / "tests/fixtures/values2.trace.zst") as gdb:
        assert (gdb.value("counter"), gdb.value("stamp")) == (-1000000, 44269689823086)


def test_a_cpu_that_lacks_what_was_used_is_named_and_the_branches_still_show():
    """The log is made to hold an instruction that no CPU has, from a CPU with one more feature."""
    whole = unpacked(FIXTURES[0])
    entry = struct.unpack_from("<Q", (SOURCE / "tests/fixtures/version1").read_bytes(), 24)[0]

    def spoiled(kind, address, data):
        at = entry - address
        is_there = kind == 7 and 0 <= at < len(data)
        return data[:at] + b"\x0f\x0b" + data[at + 2:] if is_there else data
    Path("core").write_bytes(formats.with_trailer(whole, [
        chunk._replace(fields=formats.fields("Future 9000", "sse4_1 avx4096 "))
        if chunk.type == formats.CPU else chunk
        for chunk in with_changed_records(formats.trailer(whole), spoiled)]))
    message = r"SIGILL.*Future 9000, and this CPU lacks avx4096"
    assert re.search(message, run(["trstub", "check", "core"], status=1).stdout)
    with serving("core") as gdb:
        assert re.search(message, gdb("reverse-stepi") + gdb("echo"))
        assert "fall" in gdb("record btrace", "record function-call-history -")
    for first in "echo", "reverse-stepi":
        shown = run(["trstub", "gdb", "--core", "core", "-nx", "-batch", "-ex", first,
                     "-ex", "record function-call-history"], merge=True).stdout
        assert re.search(message + r".*\n\d+\tfall", shown, re.S)


def with_changed_records(chunks, change):
    """change(kind, address, data) gives each record's new data."""
    return [chunk._replace(body=b"".join(
        formats.value_record(kind, tid, address, change(kind, address, data))
        for kind, tid, address, data in formats.value_records(chunk.body)))
        if chunk.type == formats.VALUES else chunk for chunk in chunks]


def test_a_recording_that_this_cpu_cannot_finish_is_shown_as_far_as_it_goes(build):
    program = build("late.c", "-static", text="""#include <stdio.h>
        int step;
        int main(void) {
            for (step = 1; step < 3; step++) dprintf(1, "x");
            asm("mov $0x1122334455667788, %%rax" ::: "rax");
            dprintf(1, "y");
        }""")
    run(["trstub", "record", "--values", "-o", "saved", "--", program])
    marked = b"\x48\xb8" + struct.pack("<Q", 0x1122334455667788)
    chunks = with_changed_records(formats.chunks(Path("saved").read_bytes()),
                                  lambda kind, _, data: data.replace(marked, b"\x0f\x0b" * 5))
    Path("saved").write_bytes(formats.trace(
        chunk._replace(fields=formats.fields("Future 9000", "avx4096 "))
        if chunk.type == formats.CPU else chunk for chunk in chunks))
    with serving("saved") as gdb:
        assert "this CPU lacks avx4096" in gdb.greeting
        assert gdb.value("step") == 2
        gdb("watch step", "reverse-continue")
        assert gdb.value("step") == 1
        assert "write" in gdb("delete", "continue", "record btrace",
                              "record function-call-history -")


def test_no_replay_repeats_a_system_call_or_makes_a_new_one(build):
    program = build("makes.c", "-static", text=r"""#include <sys/stat.h>
        int main(void) {
            asm("nop; mov $0x1122334455667788, %%r9" :: "a"(83), "D"("new"), "S"(0700) : "r9");
            return mkdir("old", 0700);
        }""")
    run(["trstub", "record", "--values", "-o", "saved", "--", program])
    os.rmdir("old")
    marked = b"\x49\xb9" + struct.pack("<Q", 0x1122334455667788)
    Path("changed").write_bytes(formats.trace(with_changed_records(
        formats.chunks(Path("saved").read_bytes()),
        lambda kind, _, data: data.replace(marked, b"\x0f\x05" + b"\x90" * 8))))
    for name, status in ("saved", 0), ("changed", 1):
        run(["trstub", "check", name], status=status)
        run(["trstub", "record", "--from", name, "-o", "/dev/null"], status=status)
        with serving(name) as gdb:
            gdb("reverse-continue", "continue")
    assert sorted(os.listdir()) == ["changed", "saved"]


@pytest.mark.parametrize("window, where", [("1h", "the core's memory"), ("50ms", "snapshot 2")])
def test_check_compares_memory_that_no_register_has_seen(build, window, where):
    """The program never reads the last bytes of its stack."""
    run(["trstub", "run", "--values", "--window", window, "-o", "core", "--", build("long_run.c"),
         250], status=-signal.SIGSEGV)
    whole, ends = Path("core").read_bytes(), []

    def change(kind, address, data):
        if kind != 7 or ends or not data.endswith(b"/long_run" + bytes(9)):
            return data
        ends.append(address + len(data))
        return data[:-1] + b"\x55"
    Path("core").write_bytes(
        formats.with_trailer(whole, with_changed_records(formats.trailer(whole), change)))
    assert (f"does not arrive at {where}: the byte at {ends[0] - 1:#x} is 0x00, and 0x55"
            in run(["trstub", "check", "core"], status=1).stdout)


def with_damaged_values(chance, whole):
    """Damages the records of a log, or what describes them, in chunks that pass for sound."""
    is_core = whole.startswith(b"\x7fELF")
    chunks = formats.trailer(whole) if is_core else list(formats.chunks(whole))
    for _ in range(chance.randint(1, 3)):
        index = chance.choice([at for at, each in enumerate(chunks) if each.type >= formats.VALUES])
        part = chance.choice(["fields", "body", "body"])
        data = bytearray(getattr(chunks[index], part))
        places, at = [(0, len(data))], 0
        if part == "body" and chunks[index].type == formats.VALUES:
            while at + 24 <= len(data):
                places.append((at, at + 64))
                at += 24 + (struct.unpack_from("<Q", data, at + 16)[0] + 7 & ~7)
        spoil(chance, data, places)
        chunks[index] = chunks[index]._replace(**{part: bytes(data)})
    return formats.with_trailer(whole, chunks) if is_core else formats.trace(chunks)


def test_any_damage_to_values_gives_less_of_them_or_a_message(build):
    program = build(SOURCE / "tests/fuzz/subject.c", "-O2", "-static", "-nostdlib",
                    "-fno-stack-protector")
    run(["trstub", "record", "--values", "-o", "tree", "--", program], status=-signal.SIGILL)
    files = [*map(unpacked, FIXTURES), Path("tree").read_bytes()]
    packets = "".join(f"${each}#{sum(each.encode()) % 256:02x}"
                      for each in [*CONNECTING, "bs"]).encode()
    statuses, failures = [], []
    for seed in range(COUNT):
        chance = random.Random(seed)
        how = chance.choice([damaged, with_damaged_values, with_damaged_values])
        Path("damaged").write_bytes(how(chance, files[seed % len(files)]))
        for command in (["trview", "info"], ["trstub", "check"], ["trstub", "--core"],
                        ["trstub", "pack", "-o", "packed"], ["trstub", "record", "--from"]):
            result = subprocess.run([*LIMITS, *command, "damaged"], input=packets, timeout=TIMEOUT,
                                    capture_output=True)
            said = result.stderr + result.stdout * (command[1] == "check")
            statuses.append(result.returncode)
            if (result.returncode not in (0, 1) or result.returncode and not said
                    or re.search(b"out of memory|replayer has died", said)):
                Path(f"damaged.{seed}").write_bytes(Path("damaged").read_bytes())
                failures.append((seed, command, result.returncode, said[-200:]))
    print(f"{COUNT} files: {statuses.count(0)} runs gave 0, and {statuses.count(1)} gave 1")
    assert failures == []
    assert statuses.count(0) and statuses.count(1)
