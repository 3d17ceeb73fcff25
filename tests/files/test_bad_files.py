"""Files that are compressed, cut, of the wrong kind, past a limit, or that name pipes."""

import gzip
import os
import re
import resource
import shutil
import struct
from pathlib import Path

import pytest
from harness import BUILD, formats, gdb_batch, run
from harness.formats import Chunk, fields
from harness.views import crash, need, record, trview

LIBRARY = "static int inner(int *p) { return *p; }\nint fall(int *p) { return inner(p); }\n"
PROGRAM = "int fall(int *);\nint main(void) { return fall(0); }\n"
READERS = [["trview", "info"], ["trview", "report"], ["trview"], ["trstub", "--core"],
           ["trstub", "gdb", "--core"]]


def build_pair(*flags):
    """./program, which dies in ./libfall.so."""
    Path("fall.c").write_text(LIBRARY)
    Path("program.c").write_text(PROGRAM)
    run(["gcc", "-g", "-fPIC", "-c", "fall.c", *flags])
    run(["gcc", "-shared", "-o", "libfall.so", "fall.o"])
    run(["gcc", "-g", "-o", "program", "program.c", "-L.", "-lfall", f"-Wl,-rpath,{Path.cwd()}"])
    return "./program"


def in_gdb(core, *commands, options=()):
    return run(["trstub", "gdb", *options, "-nx", "-batch",
                *(f"-ex={command}" for command in commands), "--core", core], merge=True).stdout


def in_python(path):
    script = f"import trstub; print([call.name for call in trstub.Trace({path!r}).calls()])"
    return run(["/usr/bin/python3", "-c", script],
               env={"PYTHONPATH": f"{BUILD}/gdb-scripts"}).stdout


# Compressed and cut

@pytest.mark.parametrize("save, tool", [
    (crash, "zstd"), (crash, "gzip"), (crash, "pzstd -q"), (crash, "zstd --long=31"),
    (record, "zstd"), (record, "gzip")])
def test_a_compressed_file_opens_wherever_a_plain_one_does(save, tool):
    need(tool.split()[0])
    program = build_pair()
    data = Path(crash(program) if save is crash else record(program, status=None)).read_bytes()
    readers = [lambda: trview("history", "file").stdout, lambda: in_python("file"),
               lambda: trview("report", "--diff", "file", "file").stdout,
               lambda: trview("file", input="graph\n").stdout,
               lambda: in_gdb("file", "reverse-stepi", "backtrace 2")]
    Path("file").write_bytes(data)
    plain = [read() for read in readers]
    assert all("inner" in printed for printed in plain)
    # In two frames or members, as when files are joined.
    Path("file").write_bytes(b"".join(run([*tool.split(), "-c"], input=part, text=False).stdout
                                      for part in (data[:999], data[999:])))
    assert [read() for read in readers] == plain
    assert trview("history", "file", env={"TMPDIR": ""}).stderr == ""


@pytest.mark.parametrize("tool", ["zstd", "gzip"])
def test_a_compressed_file_that_is_cut_says_so(tool):
    need(tool)
    packed = run([tool, "-c", crash(build_pair())], text=False).stdout
    Path("cut").write_bytes(packed[:-20])
    result = trview("history", "cut")
    assert "compressed data is damaged or cut short" in result.stderr and "inner" in result.stdout
    Path("cut").write_bytes(packed[:11])
    assert "damaged or cut short" in trview("history", "cut", status=1).stderr


def test_a_core_cut_at_any_size_works_or_names_the_cause():
    whole = Path(crash(build_pair())).read_bytes()
    notes = next(each for each, _ in formats.segments(whole) if each.type == formats.PT_NOTE)
    for size in 40, 100, notes.offset + 20, notes.offset + 2000, len(whole) // 2, len(whole) - 1:
        Path("cut").write_bytes(whole[:size])
        for reader in ["trview", "info"], ["trstub", "--core"]:
            status = int(size < notes.offset + 400)
            assert "(ulimit -c)" in run([*reader, "cut"], status=status).stderr
    assert "inner" in in_gdb("cut", "backtrace")


def test_a_core_that_the_kernel_cut_is_served():
    program = build_pair()
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if "/" in pattern or "|" in pattern or resource.getrlimit(resource.RLIMIT_CORE)[1] != -1:
        pytest.skip("the kernel leaves no cores in the current folder")
    before = set(os.listdir())
    run(["prlimit", "--core=65536", program], status=-11)
    core, = set(os.listdir()) - before
    printed = in_gdb(core, "info registers rip")
    assert "(ulimit -c)" in printed and "plain core, with no history" in printed
    assert re.search(r"^rip +0x7", printed, re.M)


# The wrong kind

def note_segment(contents):
    return formats.core([(formats.Segment(formats.PT_NOTE, *[0] * 7), contents)])


@pytest.mark.parametrize("contents, kind", [
    (b"", "empty"), (b"some words\n", "text"), (b"#!/bin/sh\n", "a script"),
    (b"PERFILE2" + bytes(200), "a perf.data file"), (b"\x02\x82" * 8, "raw Intel PT"),
    (b"\xfd7zXZ\0", "compressed with xz"), (b"\x04\x22\x4d\x18", "compressed with lz4"),
    (gzip.compress(b"words\n", mtime=0), "text"), (bytes(5000), "some other kind of file"),
    (Path("/bin/true").read_bytes(), "a program or a library"),
    (formats.core([]), "a core with no notes"),
    (note_segment(formats.note(b"CORE", 1, bytes(336)) + formats.note(b"VMCOREINFO", 0, b"OS")),
     "a dump of the kernel itself"),
    (os.mkdir, "a directory"), (os.mkfifo, "a pipe"),
    (lambda path: os.symlink("/dev/zero", path), "a device"),
    (lambda path: os.symlink("/proc/version", path), "an interface of the kernel"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_wrong_file_is_told_what_it_is_and_what_was_expected(contents, kind):
    if callable(contents):
        contents("wrong")
    else:
        Path("wrong").write_bytes(contents)
    for reader in READERS:
        assert re.search(rf"wrong: it is {kind}, .* was expected",
                         run([*reader, "wrong"], status=1).stderr)


# What a file names

def make_pipe(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).unlink(missing_ok=True)
    os.mkfifo(path)


def read_everywhere(core, *options):
    """Fails by its timeout if anything waits on a pipe. Returns trview's messages."""
    in_gdb(core, "backtrace", "info sharedlibrary", options=options)
    gdb_batch("program", "backtrace",
              target=f"target remote | trstub {' '.join(options)} --core {core}")
    return "".join(trview(*view, *options, core).stderr for view in (
        ["info"], ["history", "--backtrace"], ["insns"], ["report", "--by", "line"],
        ["export", "--format", "lcov", "-o", "exported"]))


@pytest.mark.parametrize("kind", ["a pipe", "a device"])
def test_a_library_that_is_no_file_blocks_nothing(kind):
    core = crash(build_pair())
    make_pipe("libfall.so")
    if kind == "a device":
        os.remove("libfall.so")
        os.symlink("/dev/zero", "libfall.so")
    assert f"libfall.so is {kind}" in read_everywhere(core)


def test_pipes_in_a_sysroot_block_nothing():
    core = crash(build_pair())
    identity = re.search(r"(\w{40}) \S*libfall", trview("info", core).stdout)[1]
    os.remove("libfall.so")
    for path in (f"root/{Path.cwd()}/libfall.so", "root/libfall.so",
                 f"root/usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}"):
        make_pipe(path)
    assert "is a pipe" in read_everywhere(core, "--sysroot=root")


@pytest.mark.parametrize("place", ["linked", ".debug/linked", "root/usr/lib/debug/{here}/linked",
                                   "root/linked", "root/.build-id/{identity}.debug"])
def test_a_debug_link_to_a_pipe_blocks_nothing(place):
    core = crash(build_pair())
    identity = re.search(r"(\w\w)(\w{38}) \S*libfall", trview("info", core).stdout).expand(r"\1/\2")
    run(["objcopy", "--only-keep-debug", "libfall.so", "linked"])
    run(["objcopy", "--strip-debug", "--add-gnu-debuglink=linked", "libfall.so"])
    os.remove("linked")
    os.mkdir("root")
    make_pipe(place.format(here=Path.cwd(), identity=identity))
    result = trview("history", "--sysroot=root", core)
    assert "is a pipe" in result.stderr and "inner" in result.stdout
    assert "inner" in in_gdb(core, "backtrace", options=["--sysroot=root"])


@pytest.mark.parametrize("part", ["fall.dwo", "shared", "libfall.so.debug"])
def test_other_debug_files_that_are_pipes_block_nothing(part):
    program = build_pair("-gsplit-dwarf" if part == "fall.dwo" else "-g")
    if part == "shared":
        Path("section").write_bytes(f"{Path.cwd()}/shared\0".encode() + b"i" * 20)
        run(["objcopy", "--add-section", ".gnu_debugaltlink=section", "libfall.so"])
    if part == "libfall.so.debug":
        run(["strip", "--strip-debug", "libfall.so"])
    core = crash(program)
    make_pipe(part)
    result = trview("history", core)
    assert f"{part} is a pipe" in result.stderr and "inner" in result.stdout
    script = f"import trstub; print(trstub.Trace({core!r}).history())"
    result = run(["/usr/bin/python3", "-c", script], env={"PYTHONPATH": f"{BUILD}/gdb-scripts"})
    assert f"{part} is a pipe" in result.stderr and "inner" in result.stdout


@pytest.mark.parametrize("kind", ["a pipe", "a device"])
def test_the_search_for_a_debug_file_goes_on_past_one_that_is_no_file(kind):
    core = crash(build_pair())
    os.mkdir(".debug")
    run(["objcopy", "--only-keep-debug", "libfall.so", ".debug/linked"])
    run(["objcopy", "--strip-debug", "--add-gnu-debuglink=.debug/linked", "libfall.so"])
    if kind == "a pipe":
        make_pipe("linked")
    else:
        os.symlink("/dev/zero", "linked")
    result = trview("history", core)
    assert f"linked is {kind}" in result.stderr and "fall.c:2" in result.stdout


def test_a_source_file_that_is_a_pipe_blocks_nothing():
    core = crash(build_pair())
    make_pipe("fall.c")
    assert "fall.c:1" in trview("annotate", core, "inner").stdout


def test_gdb_can_only_read_regular_files_through_a_served_core():
    core = crash(build_pair())
    os.mkfifo("pipe")
    printed = gdb_batch("program", "remote get pipe got", "remote get /dev/zero got",
                        "remote get //proc/version got", "remote put fall.c put",
                        "remote delete fall.c", "remote get program.c copy",
                        target=f"target remote | trstub --core {core}")
    assert len(re.findall("Remote I/O error", printed)) == 5
    assert not Path("got").exists() and not Path("put").exists() and Path("fall.c").exists()
    assert Path("copy").read_text() == PROGRAM


def test_names_in_a_core_are_never_commands():
    folder = Path("$(touch ran)`touch ran`\nshell touch ran\n'\"|touch ran").resolve()
    build_pair()
    folder.mkdir()
    for name in "program", "libfall.so":
        shutil.move(name, folder)
    Path(folder / "program-gdb.gdb").write_text("shell touch ran\n")
    core = crash(folder / "program", env={"LD_LIBRARY_PATH": str(folder)})
    assert "inner" in in_gdb(core, "backtrace")
    assert "inner" in trview("history", core).stdout
    assert list(Path().rglob("ran")) == []


# Limits

def write_trace(*chunks):
    """A trace of thread 1, with these chunks, which are encoded, in its middle."""
    start = [Chunk(formats.RECORDING, fields("soft")), Chunk(formats.PROCESS, fields(1)),
             Chunk(formats.THREAD, fields(1, 1, 0, "only"))]
    Path("trace").write_bytes(formats.trace(start) + b"".join(chunks) +
                              formats.encode(Chunk(formats.END)))
    return "trace"


def within(mebibytes, *words, **options):
    return run(["prlimit", f"--data={mebibytes << 20}", "trview", *words], **options)


@pytest.mark.parametrize("size, message", [
    (2**26 + 1, "past the limit of 8 MiB of fields and 64 MiB"),
    (2**32 - 1, "past the limit"), (1000, "is damaged")])
def test_a_chunk_cannot_ask_for_more_memory_or_expand_past_its_size(size, message):
    stack = Chunk(formats.STACK, fields(1, 0), bytes(100000))
    trace = write_trace(formats.encode(stack, compress=True, claimed_size=size),
                        formats.encode(Chunk(formats.THREAD, fields(1, 2, 0, "after"))))
    result = within(50, "info", trace)
    assert message in result.stderr and "after" in result.stdout


def test_small_chunks_cannot_fill_memory_with_stacks():
    trace = write_trace(*(formats.encode(Chunk(formats.STACK, fields(tid, 0), bytes(2**26)), True)
                          for tid in range(2, 9)))
    assert "past the limit of 256 MiB" in within(450, "packets", trace).stderr


def test_missing_paths_take_no_more_memory_than_the_file_warrants():
    trace = write_trace(*(formats.encode(Chunk(kind, contents, b"\2\0\0\0")) for table in range(9)
                          for kind, contents in [
                              (formats.PATHS, fields(table, 4000000, 1)),
                              (formats.BLOCKS, fields(1, 0, 0, 0, 0, 0, 0, table, 1))]))
    assert "a chunk of paths is out of order" in within(50, "info", trace).stderr


def test_a_small_file_cannot_fill_the_disk():
    frame = formats.zstd("ZSTD_compress", b"x" * 2**24, 4096, 1)
    Path("packed").write_bytes(frame * 20)
    assert "expands over 1000 times" in trview("info", "packed", status=1).stderr


def test_zeros_may_expand_without_limit():
    core = Path(crash(build_pair())).read_bytes()
    Path("packed").write_bytes(formats.zstd("ZSTD_compress", core, len(core), 1) +
                               formats.zstd("ZSTD_compress", bytes(2**24), 4096, 1) * 20)
    assert "inner" in trview("history", "packed").stdout


def test_the_limit_of_threads():
    trace = write_trace(formats.encode(Chunk(formats.THREAD, fields(1, 2))) * 1000001)
    result = within(600, "info", "--tid", "only", trace)
    assert "past the limit of 1000000 threads" in result.stderr and "only" in result.stdout


def test_the_limit_of_segments():
    header = bytearray(formats.core([]))
    struct.pack_into("<Q", header, 40, 64)  # where the first section header is
    struct.pack_into("<H", header, 56, 0xffff)  # the number of segments is in that
    Path("core").write_bytes(header + struct.pack("<44xI16x", 2**22 + 1))
    assert "past the limit of 4194304 segments" in trview("info", "core", status=1).stderr


def endless_recursion(calls):
    """The path `nop; call .-1`, over and over."""
    return write_trace(
        formats.encode(Chunk(formats.PATHS, fields(0, 1, 1),
                             fields(0x1000, 1, 6) + b"\x90\xe8\xfa\xff\xff\xff")),
        formats.encode(Chunk(formats.BLOCKS, fields(1, 0x1000, 0x1000, 0, 0, 0, 0, 0, calls),
                             b"\3\0\0\0" * calls), True))


def ranked_trace(words, body, graph=b""):
    """Two paths of `jmp *%rax`."""
    paths = b"".join(fields(start, 1, 2) + b"\xff\xe0" for start in (0x1000, 0x2000))
    piece = fields(1, 0x1000, 0x1000, 0, 0, 0, 0, 0, words, 0, b"", len(graph))
    return write_trace(formats.encode(Chunk(formats.PATHS, fields(0, 1, 2), paths)),
                       formats.encode(Chunk(formats.BLOCKS, piece, body + graph)))


def test_ranks_read_as_the_words_that_they_stand_for():
    plain = trview("packets", ranked_trace(5, struct.pack("<5I", 3, 5, 3, 3, 5))).stdout
    nodes = fields(2) + struct.pack("<IBIB", 3, 2, 5, 1)
    ranks = bytes([0, 0, 1, 0])
    ranked = trview("packets", ranked_trace(5, ranks, nodes + fields(1, 0, 0))).stdout
    enters = [re.findall(r"enter +path (\d)", text) for text in (plain, ranked)]
    assert enters == [list("12112")] * 2
    damaged = ranked_trace(5, ranks, nodes + fields(1, 0, 2))
    assert "graph of words makes no sense" in trview("insns", damaged, status=None).stderr


def test_the_limits_of_call_depth():
    assert trview("graph", endless_recursion(1000)).stderr == ""
    assert "past the limit of 1024 levels" in trview("graph", endless_recursion(1100)).stderr
    assert trview("report", endless_recursion(1100)).stderr == ""
    result = within(1000, "report", endless_recursion(2**20 + 9))
    assert result.stderr.count("past the limit of 1048576 levels") == 1
    assert re.search(r" 1048576 +0x1000", result.stdout)


@pytest.mark.parametrize("opening, closing", [("(", ")"), ("-", ""), ("1+", ""), ("+0(", ")")])
def test_the_limit_of_nesting_in_a_probe(opening, closing):
    def probed(depth, status):
        return run(["trstub", "record", "--probe", f"main if {opening * depth}1{closing * depth}",
                    "--", program], status=status).stderr
    program = build_pair()
    probed(20, -11)
    assert "nested too deeply" in probed(20000, 2)


@pytest.mark.parametrize("pattern, objection", [
    ("^" + "(" * 60 + "a" + "){1,2}" * 60, "too many repeats"), ("^a{1}{2}", "nothing to repeat"),
    ("^((a{999}){999}){999}", "too many repeats"),
    ("^" + "(" * 999, "nested too deeply"), (r"^(a*)*\1", "back-references"),
    ("^(?i)a", "nothing to repeat"), ("^a{x}", "does not start a count"), ("^a{1,2,3}", "a count"),
    ("^[a", "missing terminating ]"), ("^(a", "missing closing"), ("^a\\", "at end of pattern"),
    ("^[[:Alpha:]]", "unknown POSIX class"), ("^[[.ab.]]", "collating elements"),
    ("^a" + "+" * 60, "nothing to repeat"), ("^a*+b", "nothing to repeat"),
    ("^a+?", "nothing to repeat"), ("^a{1,2}?", "nothing to repeat"),
    ("^(*FAIL)", "nothing to repeat")], ids=range(18))
def test_the_limits_of_a_regular_expression(pattern, objection):
    assert objection in trview("report", "-F", pattern, write_trace(), status=2).stderr


def test_everyday_regular_expressions_are_within_the_limits():
    for pattern in ("|".join(f"^name{i}$" for i in range(9000)), "^(ab){20000}",
                    r"^(a|b)?[]({[:alpha:]]+\w{1,40}.*$"):
        trview("report", "-F", pattern, write_trace())


def test_a_regular_expression_means_what_posix_says():
    core = crash(build_pair())
    for matches, patterns in {
        True: ["^x*[in]*er$", "^" + "(|)" * 8 + "inner", "^[.i.]nner", "^i(n{1}){2}er",
               "^in{,2}er", r"^i\(?}?nner", r"\<inner\>", r"^[\i]nner", "^[[.i.]][[=n=]]ner",
               "^inner$|)", r"\`\inne\r\'", "^[]a-j]nner"],
        False: [r"\<nner", r"inne\>", r"^[\w]nner", "^in{,1}er", "^i(n{2}){2}er", "^inner)"],
    }.items():
        for pattern in patterns:
            assert ("inner" in trview("report", "-F", pattern, core).stdout) == matches, pattern


@pytest.mark.parametrize("words", [["report", "-F"], ["replay", "--slowest"], ["graph"],
                                   ["annotate"], ["export", "-o", "out.folded", "-N"]])
def test_a_regular_expression_that_is_too_costly_to_match_is_an_error(words):
    result = trview(words[0], crash(build_pair()), *words[1:], "^(|){40}$", status=1)
    assert "match limit exceeded" in result.stderr and "too costly to match" in result.stderr
    assert "matches no function" not in result.stderr and not Path("out.folded").exists()


def test_the_limit_of_a_packet():
    def framed(size):
        payload = "qUnknown".ljust(size, "a")
        return f"${payload}#{sum(payload.encode()) % 256:02x}"
    result = run(["trstub", "--core", write_trace()],
                 input=framed(2**17) + framed(2**17 + 1) + "$qC#b4")
    assert re.findall(r"\$(.*?)#", result.stdout) == ["", "E01", "QC1"]
    assert "over 131072 bytes" in result.stderr
