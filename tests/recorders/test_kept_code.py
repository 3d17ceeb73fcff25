"""Translations are shared between processes and kept between runs, and never change what runs."""

import contextlib
import os
import random
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, Background, Gdb, run
from harness.oracle import assert_exact, recording, single_step, workload

SOFT = ["--recorder", "soft"]
LAPS = 1500000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test here starts with nothing kept."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TRSTUB_NO_CACHE", raising=False)
    return tmp_path / "cache" / "trstub"


@pytest.fixture
def program(build):
    return build("kept.c", "-O1")


def recorded(*argv, options=(), trstub="trstub", **more):
    result = run([trstub, "run", *SOFT, *options, "--", *argv], **more)
    assert result.stderr == ""
    return result.stdout


def assert_runs_as_alone(program, **options):
    assert recorded(program, **options) == run([program]).stdout


def share_reused(gdb):
    status = gdb("monitor status")
    reused = re.search(r"translated before: (\d+)", status)
    return int(reused[1] if reused else 0) / int(re.search(r"blocks=(\d+)", status)[1])


def share_reused_by(program, *stub, **options):
    with Gdb(program, stub=[*SOFT, "--record", *stub], **options) as gdb:
        gdb("break done", "continue")
        return share_reused(gdb)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("layout", ["-pie", "-no-pie", "-static-pie"])
def test_a_second_run_translates_almost_nothing(build, folder, layout):
    program = build("kept.c", "-O1", layout)
    for _ in range(3):  # Each run lies at other addresses.
        assert_runs_as_alone(program)
    assert share_reused_by(program) > 0.95
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    assert folder.stat().st_mode & 0o777 == 0o700


def test_processes_share_with_no_folder(program, folder):
    """The shell has run the dynamic linker and much of libc before the program does."""
    with Gdb("/bin/sh", args=["-c", f"exec {program}"], stub=[*SOFT, "--record", "--no-cache"],
             before=["set breakpoint pending on"]) as gdb:
        gdb("break done", "continue")
        assert share_reused(gdb) > 0.25
    assert not folder.exists()


def test_a_start_and_a_handled_fault_take_few_stops(build):
    program = build("count_stops.c", "-O1", "-static")
    recorded(program)
    at_start, for_each_fault = map(float, recorded(program).split())
    assert at_start < 28 and for_each_fault < 2.5


def test_history_is_exact_where_code_is_translated_ahead(build):
    """With one core, the translator makes fragments before they are asked for."""
    program = workload(build, "libc.c")
    run(["taskset", "-c", str(min(os.sched_getaffinity(0))), "trstub", "run", *SOFT, "--", program])
    with recording(program, "soft", "bts") as gdb:
        truth = single_step(build, gdb, program)
        gdb("continue")
        assert share_reused(gdb) > 0.8
        assert_exact(gdb, truth)


def test_a_large_program_runs_as_alone_while_its_image_grows():
    """On one core, the translator guesses at cc1's conditional branches too. Each set of options
    runs new code, so the image is made again, in the memory of an earlier one."""
    source = Path(__file__).parents[1] / "programs" / "kept.c"
    script = " && ".join(f"gcc -D_GNU_SOURCE {options} -S -o - {source}"
                         for options in ["-O0", "-O1", "-O2", "-O3", "-Os", "-O2 -g"])
    alone = run(["sh", "-c", script]).stdout
    result = run(["taskset", "-c", str(min(os.sched_getaffinity(0))), "trstub", "run", *SOFT, "--",
                  "sh", "-c", script])
    assert "main:" in alone
    assert (result.stdout, result.stderr) == (alone, "")


def test_no_cache_reads_nothing(program):
    recorded(program)
    assert share_reused_by(program, "--no-cache") < 0.1


def test_history_is_exact_in_kept_code(build):
    program = workload(build, "libc.c")
    recorded(program)
    with recording(program, "soft", "bts") as gdb:
        truth = single_step(build, gdb, program)
        gdb("continue")
        assert share_reused(gdb) > 0.8
        assert_exact(gdb, truth)


@pytest.mark.parametrize("options", [[], ["--no-time"]])
def test_kept_traces_count_every_call(program, options):
    for _ in range(2):
        run(["trstub", "record", *SOFT, *options, "-o", "trace", "--", program])
    assert re.search(rf" {LAPS} +mix$", run(["trview", "report", "trace"]).stdout, re.M)


def test_breakpoints_are_hit_in_kept_code(program):
    recorded(program)
    with Gdb(program, stub=[*SOFT, "--record"]) as gdb:
        gdb("break answer", "continue", "delete", "hbreak mix")
        for lap in range(3):
            gdb("continue")
            assert int(gdb.value("n")) == lap
        assert share_reused(gdb) > 0.95
        gdb("delete")
        assert "exited normally" in gdb("continue")


def test_probes_are_hit_in_kept_code(program):
    for function, hits in (("done", 1), ("answer", 2), ("done", 1)):
        run(["trstub", "record", *SOFT, "--probe", function, "-o", "trace", "--", program])
        assert run(["trview", "events", "trace"]).stdout.count(function) == hits


def test_a_kept_sequence_still_aborts(build):
    program = build("per_cpu.c", "-O1", "-pie")
    if run([program]).stdout == "no rseq\n":
        pytest.skip("this libc or kernel has no restartable sequences")
    assert [recorded(program) for _ in range(2)] == ["lost 0, some aborted\n"] * 2


def test_a_file_patched_with_its_build_id_and_date_kept(program):
    copy = Path(shutil.copy(program, "kept")).resolve()
    before = copy.stat()
    for old, new in ((b"\x44", b"\x44"), (b"\x44", b"\x77"), (b"\x77", b"\x44")):
        with open(copy, "r+b") as file:
            file.seek(file.read().index(b"\xb8" + old + b"\x33\x22\x11\xc3") + 1)
            file.write(new)
        os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
        for _ in range(2):
            assert recorded(copy).startswith(f"112233{new.hex()} ")


PATCH = """
import mmap, os, sys
before = os.stat(sys.argv[1])
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[mapped.find(bytes.fromhex("b844332211c3")) + 1] = 0x77
os.utime(sys.argv[1], ns=(before.st_atime_ns, before.st_mtime_ns))
"""


@pytest.fixture
def files_seem_old(build):
    """trstub relies on a file's change time only once that is a minute old."""
    return {"env": {"LD_PRELOAD": str(build("later_clock.c", "-shared", "-fPIC"))}}


def test_an_unchanged_file_is_compared_once_in_a_run(program, files_seem_old):
    if run(["stat", "-fc%T", program]).stdout not in ("ext2/ext3\n", "xfs\n"):
        pytest.skip("this file system's change times may not be relied on")
    recorded(program)
    script = f"for i in 1 2 3 4 5 6; do {program}; done"
    assert recorded("sh", "-c", script, **files_seem_old) == 6 * run([program]).stdout
    assert len(Path("reads").read_text()) < 4  # The image may be made again, with new traces.


@pytest.mark.parametrize("parent", [".", "/dev/shm"])
def test_a_file_patched_in_the_middle_of_a_run(program, files_seem_old, parent):
    if os.statvfs(parent).f_flag & os.ST_NOEXEC:
        pytest.skip(f"no program can run from {parent}")
    alone = run([program]).stdout
    with tempfile.TemporaryDirectory(dir=parent) as place:
        copy = shutil.copy(program, place)
        recorded(copy)
        script = f'for i in 1 2 3; do {copy}; done; /usr/bin/python3 -Sc "$0" {copy}; {copy}'
        output = recorded("sh", "-c", script, PATCH, **files_seem_old)
    assert output == 3 * alone + alone.replace("11223344", "11223377")


def test_children_inherit_a_patch_that_their_file_lacks(program, files_seem_old):
    alone = run([program, "children"]).stdout
    assert alone.count("11223344") == 4 and alone.count("11223355") == 5
    for _ in range(2):
        assert recorded(program, "children", **files_seem_old) == alone


DAMAGE = {
    "cut": lambda data, chance: data[:chance.randrange(len(data))],
    "emptied": lambda data, chance: b"",
    "zeroed": lambda data, chance: bytes(len(data)),
    "calls changed": lambda data, chance: data.replace(b"\xff\x35", b"\xff\x25"),
    "constant changed": lambda data, chance: data.replace(b"\x44\x33\x22\x11", b"1234", 1),
    "lengthened": lambda data, chance: data + chance.randbytes(1001),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_made_again(program, folder, damage):
    recorded(program)
    chance = random.Random(1)
    for name, data in contents(folder).items():
        (folder / name).write_bytes(DAMAGE[damage](data, chance))
    assert_runs_as_alone(program)
    assert share_reused_by(program) > 0.95


def another_build():
    """A copy of trstub with another build id."""
    own = re.search(r"Build ID: (\w+)", run(["readelf", "-n", BUILD / "trstub"]).stdout)[1]
    own = bytes.fromhex(own)
    Path("trstub").write_bytes((BUILD / "trstub").read_bytes().replace(own, own[::-1]))
    Path("trstub").chmod(0o700)
    return {"trstub": Path("trstub").resolve()}


def another_cpu():
    return {"env": {"TRSTUB_NO_BMI2": "1"}}


@pytest.mark.parametrize("other", [another_build, another_cpu])
def test_files_of_another_kind_are_not_used_under_any_name(program, folder, other):
    recorded(program, **other())
    theirs = contents(folder)
    recorded(program)
    ours = {name: data for name, data in contents(folder).items() if name not in theirs}
    assert len(ours) == len(theirs)
    for name, data in zip(sorted(ours, key=lambda name: len(ours[name])),
                          sorted(theirs.values(), key=len)):
        (folder / name).write_bytes(data)
    assert share_reused_by(program) < 0.1


def test_many_trstubs_write_at_once(program):
    expected = run([program]).stdout
    for _ in range(2):
        with contextlib.ExitStack() as stack:
            runs = [stack.enter_context(Background(["trstub", "run", *SOFT, "--", *argv]))
                    for argv in [[program], ["sh", "-c", f"ls / >/dev/null; {program}"]] * 3]
            for each in runs:
                each.expect(re.escape(expected))
            assert [each.process.wait() for each in runs] == [0] * len(runs)
    assert share_reused_by(program) > 0.95


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can give a file to another user")
    os.chown(path, 65534, -1)


@pytest.mark.parametrize("change", [lambda path: path.chmod(0o720), lambda path: path.chmod(0o702),
                                    give_away], ids=["group", "others", "owner"])
@pytest.mark.parametrize("what", ["folder", "files"])
def test_what_another_user_could_write_is_not_used(program, folder, what, change):
    recorded(program)
    before = contents(folder)
    for path in [folder] if what == "folder" else folder.iterdir():
        change(path)
    assert share_reused_by(program) < 0.1
    assert what == "files" or contents(folder) == before


@pytest.mark.parametrize("attack, own", [("own-code", "11223355"), ("translation", "11223366")])
def test_a_process_cannot_change_the_code_of_another(program, attack, own):
    """A process that ignores SIGTRAP makes the memory for its code itself, which is not sealed."""
    if attack == "translation" and os.geteuid():
        pytest.skip("only root can open the recorder's code for writing")
    alone = run([program]).stdout
    attacked = alone.replace("11223344", own)
    script = f"{program}; (trap '' TRAP; exec {program} {attack}); {program}; {program}"
    assert recorded("sh", "-c", script) == alone + attacked + alone + alone
    assert recorded(program) == alone


def test_memory_that_goes_to_later_processes_cannot_be_written(program):
    script = "for i in 1 2 3 4 5 6; do grep r-xs.*memfd:trstub /proc/self/maps; done"
    inodes = [line.split()[4] for line in recorded("sh", "-c", script).splitlines()]
    assert len(inodes) == 6 and len(set(inodes)) < 4
    script = f"{program}; {program} translation; echo $?; {program}"
    assert recorded("sh", "-c", script) == "{0}77\n{0}".format(run([program]).stdout)


def test_the_oldest_files_go_first(build, program, folder):
    others = [build("kept.c", level, "-static") for level in ("-O0", "-O2")]
    recorded(program)
    oldest = set(contents(folder))
    recorded(others[0])
    newer = set(contents(folder)) - oldest
    limit = sum(path.stat().st_blocks * 512 for path in folder.iterdir())
    (folder / "notes").write_text("not trstub's")
    os.utime(folder / "notes", (0, 0))
    recorded(program)  # Using a file makes it new.
    recorded(others[1], options=["--cache-size", str(limit + (128 << 10))])
    left = contents(folder)
    assert oldest | {"notes"} <= set(left) and not newer & set(left)
    assert sum(map(len, left.values())) <= limit + (128 << 10)


@pytest.mark.parametrize("home", ["", "/no/such/home", "/proc/self", "/dev/null"])
def test_a_home_that_cannot_be_written_is_no_error(program, home):
    assert_runs_as_alone(program, env={"XDG_CACHE_HOME": "", "HOME": home})
    assert not Path("/no").exists()


def test_the_folder_is_in_the_home_by_default(program):
    recorded(program, env={"XDG_CACHE_HOME": "relative", "HOME": os.getcwd()})
    assert contents(Path(".cache/trstub")) and not Path("relative").exists()
