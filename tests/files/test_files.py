"""Files and names as people have them, through every command."""

import json
import os
import re
import shutil
import signal
import xml.etree.ElementTree
from pathlib import Path

import pytest
from harness import BUILD, PROGRAMS, Background, gdb_batch, run
from harness.views import need, report, trview

SHOP = PROGRAMS / "files/shop.c"
CRASH = {"SHOP_CRASH": "1"}
PROBE = "ring_up item->price count"
GDB = ["-nx", "-batch", "-iex", "set debuginfod enabled off"]
# What a terminal acts on. Bytes that are not UTF-8 arrive as U+FFFD.
RAW = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ufffd]")
# Each fits a thread's name. No output has a line that starts with "@", unless a name broke one.
NAMES = {
    "spaces": ("a b'\"$d*; é世", "a b'\"$d*; é世"),
    "controls": ("a\x1b[1m\n@\r\x7f\x9b\udcff", r"a\x1b[1m\x0a@\x0d\x7f\xc2\x9b\xff"),
    "backslashes": (r"a\012 <&%s#}", r"a\012 <&%s#}"),
}


def line_of(mark):
    return 1 + SHOP.read_text().split(f"/* {mark} */")[0].count("\n")


def said(argv, **options):
    """All that a command prints, which must be safe for a terminal."""
    result = run(argv, text=False, merge=True, **options)
    text = result.stdout.decode(errors="replace")
    assert not RAW.search(text) and "\n@" not in text
    return text


def debug(*commands, on, **options):
    """What `trstub gdb` prints. GDB itself shows names as they are."""
    words = [word for command in commands for word in ("-ex", command)]
    return run(["trstub", "gdb", *GDB, *words, *on], merge=True, **options).stdout


def between_marks(text):
    part = text.split("<<\n")[1].split(">>\n")[0]
    assert not RAW.search(part) and "\n@" not in part
    return part


def crash(*argv, output="core", **options):
    return said(["trstub", "run", "-o", output, "--", *argv], status=-signal.SIGSEGV, env=CRASH,
                **options)


def hits(*args):
    return re.findall(r"\] +(\w.*)", trview("events", *args).stdout)


class Odd:
    """A folder, a source, a program, a library and a thread that all have one odd name."""

    def __init__(self, root, name, shown):
        self.name, self.shown = name, shown
        self.folder = root / name
        self.folder.mkdir()
        self.program, self.library, self.core, self.trace = (
            self.folder / (name + suffix) for suffix in ("", ".so", ".core", ".trace"))
        # GCC's assembler output cannot hold a name with a newline unless it is mapped in.
        mapped = f"-fdebug-prefix-map={SHOP.with_suffix('')}={self.program}"
        run(["gcc", "-g", "-pthread", mapped, SHOP, "-o", self.program])
        run(["gcc", "-g", "-shared", "-xc", "-", "-o", self.library],
            input="int discount(int price) { return price / 2; }")
        self.argv = [self.program, self.library, name]
        self.report = crash(*self.argv, output=self.core)
        said(["trstub", "record", "-o", self.trace, "--probe", "ring_up label=item->label",
              "--probe", "*:discount price", "--leaks", "malloc:free", "--", *self.argv])


@pytest.fixture(scope="module", params=NAMES)
def odd(request, tmp_path_factory):
    return Odd(tmp_path_factory.mktemp("odd"), *NAMES[request.param])


def test_a_crash_report_names_everything_and_gives_a_command_that_works(odd):
    assert f'"{odd.shown}" took SIGSEGV' in odd.report
    assert f"in ring_up at {odd.shown}.c:{line_of('crash')}" in odd.report
    typed = odd.report.splitlines()[-1].replace("gdb", "gdb -nx -batch -ex bt", 1)
    assert re.search(r"#1 .* in clerk", run(["bash", "-c", typed]).stdout)


def test_every_view_takes_odd_names(odd):
    views = ["info", "history --merge --nest-libcall", "history --backtrace", "insns -n 50",
             "replay -f +module,task --srcline", "report --srcline", "report --by line",
             "report --by module", "report --by thread", "graph --srcline", "timeline"]
    for file in (odd.core, odd.trace):
        for view in views:
            text = said(["trview", *view.split(), file])
            assert "no names" not in text
            assert odd.shown in text, view
    assert f"{odd.shown}.c" in said(["trview", "annotate", odd.trace, "ring_up"])
    assert f"{odd.shown}.c:{line_of('tax')}" in said(["trview", "leaks", odd.trace])
    assert "discount price=8" in said(["trview", "events", odd.trace])
    assert odd.shown in said(["trview", "events", "--hist", "thread,label,stack", odd.trace])
    assert odd.shown in said(["trview", "report", "--diff", odd.core, odd.trace])
    assert odd.shown in said(["trview", odd.trace], input=b"info\n")
    assert report(odd.trace)["discount"]["calls"] == 1
    for view in ("info", "report --by thread", "timeline", "events", "leaks", "graph"):
        assert json.loads(said(["trview", *view.split(), "--json", odd.trace]))


def test_every_export_takes_odd_names(odd):
    def export(kind):
        output = odd.folder / f"{odd.name}.{kind}"
        said(["trview", "export", odd.trace, "--srcline", "--format", kind, "-o", output])
        return said(["cat", output])

    assert odd.shown in {event.get("args", {}).get("name")
                         for event in json.loads(export("chrome"))["traceEvents"]}
    assert "ring_up" in "".join(xml.etree.ElementTree.fromstring(export("flamegraph")).itertext())
    assert f"DA:{line_of('tax')},1" in export("lcov")
    for kind in ("folded", "callgrind", "dot"):
        assert "ring_up" in export(kind)


def test_live_and_probes_take_odd_names(odd):
    assert "discount()" in said(["trstub", "live", "--", *odd.argv])
    assert f"ring_up  {odd.shown}+0x" in said(["trstub", "probes", odd.program, "ring_up"])
    assert "discount" in said(["trstub", "probes", odd.library])
    text = said(["trstub", "run", "--snapshot-on", "discount", "-o", f"{odd.name}/", *odd.argv])
    assert f"saved {odd.shown}/trstub." in text


def test_gdb_takes_odd_names(odd):
    ours = ["echo <<\\n", "trstub threads", "trstub history", "trstub backtrace", "monitor status",
            "echo >>\\n"]
    back = ["info threads", "reverse-finish", "info address discount"]
    for text in (debug("continue", *ours, *back, on=["--", *odd.argv], env=CRASH),
                 debug(*ours, *back, on=["--core", odd.core])):
        assert f"ring_up at {odd.shown}.c:{line_of('crash')}" in between_marks(text)
        assert re.search(rf'Thread [\d.]+ "{re.escape(odd.shown)}"', text)
        assert re.search(r"^(0x\w+ in )?clerk \(", text, re.M)
        assert 'Symbol "discount" is ' in text
    os.symlink(odd.core, "linked.core")  # GDB 16 takes a backslash in a core's name for an escape
    plain = run(["gdb", *GDB, "-x", BUILD / "gdb-scripts/trstub_gdb.py", "-ex", "trstub backtrace",
                 odd.program, "linked.core"])
    assert f"ring_up at {odd.shown}.c" in plain.stdout
    text = debug("trstub backtrace", on=["--core", odd.core], env={"LC_ALL": "C"})
    assert "#0  ring_up at a" in text


def test_the_stub_announces_odd_names_safely(odd):
    with Background(["trstub", f"unix:{odd.name}", *odd.argv]) as stub:
        stub.expect(r"Listening on .*\n")
        assert stub.output.count(odd.shown) == 3 and not RAW.search(stub.output)


@pytest.mark.parametrize("command", [
    "trstub - NAME", "trstub --core NAME", "trstub gdb -- ./NAME", "trstub gdb --gdb NAME true",
    "trstub run -- NAME", "trstub run -o NAME/core true", "trstub run --size NAME true",
    "trstub run --NAME", "trstub run --recorder NAME true", "trstub record -o NAME/trace true",
    "trstub record --stats NAME/stats true", "trstub record --probe NAME true",
    "trstub record -E NAME true", "trstub unix:NAME/socket true", "trstub probes NAME",
    "trstub probes /bin/true NAME", "trview NAME", "trview info NAME",
    "trview import --pt NAME -o out"])
def test_an_error_shows_a_name_safely(command):
    name, shown = NAMES["controls"]
    words = [word.replace("NAME", name) for word in command.split()]
    assert shown[:8] in said(words, status=None)


@pytest.fixture
def shop(build):
    Path("real").mkdir()
    return Path(shutil.copy(build("files/shop.c"), "real/shop")).absolute()


def reach(shop, way):
    """Makes another way to the program, and returns the word that runs it."""
    if way == "link":
        Path("linked").symlink_to("real")
        Path("link").symlink_to("linked/shop")
        return "./link"
    if way == "path":
        return "shop"
    script = Path("real/script")
    first = {"script": "#!/bin/sh", "env": "#!/usr/bin/env sh", "bare": ""}[way]
    script.write_text(f"{first}\nexec shop\n")
    script.chmod(0o755)
    return "script"


@pytest.mark.parametrize("way", ["link", "path", "script", "env", "bare"])
def test_a_program_may_be_reached_in_any_way(shop, way, monkeypatch):
    monkeypatch.setenv("PATH", f"{shop.parent}:{os.environ['PATH']}")
    word = reach(shop, way)
    place = f"shop.c:{line_of('crash')}"
    assert f"in ring_up at {place}" in crash(word)
    assert place in debug("bt", on=["--core", "core"])
    run(["trstub", "record", "--probe", PROBE, word])
    assert hits() == ["ring_up item->price=70 count=3"]
    assert "ring_up()" in said(["trstub", "live", word])
    steps = ["continue", "record function-call-history"]
    text = debug(*steps, on=["--", word], env=CRASH)
    assert place in text and re.search(r"^\d+\tring_up", text, re.M)
    assert "not in executable format" not in text
    assert place in gdb_batch(None, "continue", target=f"target remote | trstub {word}", env=CRASH)
    if way in ("link", "path"):
        assert "count: int" in said(["trstub", "probes", word, "ring_up"])
    else:
        text = said(["trstub", "probes", word], status=None)
        assert re.search("is a script.*bin/sh$", text, re.M)


def test_links_to_traces_folders_and_trstub_itself(shop):
    Path("kept").mkdir()
    Path("folder").symlink_to("kept")
    crash(shop, output="folder")
    core, = Path("kept").iterdir()
    Path("latest").symlink_to(core)
    assert "ring_up" in trview("history", "latest").stdout
    Path("stub").symlink_to(shutil.which("trstub"))
    text = run(["./stub", "gdb", *GDB, "-ex", "trstub backtrace", "--core", "latest"]).stdout
    assert "ring_up at shop.c" in text
    assert "ring_up()" in run(["./stub", "live", shop], env={"PATH": "/usr/bin"}).stdout


@pytest.mark.parametrize("fate, cause",
                         [("deleted", "No such file"), ("rebuilt", "build id differs")])
def test_a_binary_that_has_gone_is_named(shop, build, fate, cause):
    crash(shop)
    run(["trstub", "record", shop])
    Path("kept").mkdir()
    shop.rename("kept/shop")
    if fate == "rebuilt":
        shutil.copy(build("files/shop.c", "-O2"), shop)
    for text in (said(["trview", "history", "core"]), said(["trview", "report"]),
                 debug("bt", on=["--core", "core"], status=None)):
        assert re.search(f"{shop}.*{cause}", text) and "ring_up" not in text
    assert report("--sysroot", "kept")["ring_up"]["calls"] == 1
    assert "in clerk" in debug("bt", on=["--core", "core", "--sysroot", "kept"])


def test_a_binary_that_is_deleted_as_it_runs(shop):
    script = 'exec 3<"$0" && cp "$0" kept && rm "$0" && exec /proc/self/fd/3'
    assert re.search(f"{shop}.*No such file", crash("sh", "-c", script, shop))
    Path("kept").rename(shop)
    assert "ring_up" in trview("history", "core").stdout
    assert "in clerk" in debug("bt", on=["--core", "core"])


NO_ID = "-Wl,--build-id=none"


@pytest.mark.parametrize("old, new", [("ring_up", "ring_in"), ("#include", "\n#include"),
                                      ("#include", "int more(void) { return 1; }\n#include")],
                         ids=["a name", "the lines", "the code"])
def test_a_rebuilt_binary_with_no_build_id_is_a_gap(shop, old, new):
    def rebuild(text):
        Path("shop.c").write_text(text)
        run(["gcc", "-g", "-pthread", NO_ID, "shop.c", "-o", shop])

    rebuild(SHOP.read_text())
    crash(shop)
    run(["trstub", "record", shop])
    before = shop.stat()
    rebuild(SHOP.read_text().replace(old, new, -1 if old == "ring_up" else 1))
    os.utime(shop, ns=(before.st_atime_ns, before.st_mtime_ns))
    for text in (said(["trview", "history", "core"]), said(["trview", "report"]),
                 debug("bt", on=["--core", "core"], status=None)):
        assert re.search(f"{shop}.*checksum differs", text) and "ring_" not in text


@pytest.mark.parametrize("change", [["touch"], ["strip", "-g"], ["strip"]], ids=" ".join)
def test_a_binary_with_no_build_id_is_still_known_after(shop, build, change):
    shutil.copy(build("files/shop.c", NO_ID), shop)
    crash(shop)
    run([*change, shop])
    history = trview("history", "core")
    assert history.stderr == "" and ("ring_up" in history.stdout) == (change != ["strip"])


def test_gdb_attaches_to_a_program_that_was_upgraded(build):
    source = "#include <stdio.h>\nint main(void) { puts(\"up\"); fflush(stdout); getchar(); }"
    with Background([shutil.copy(build("waits.c", text=source), "./waits")]) as program:
        program.expect("up")
        os.unlink("waits")
        shutil.copy("/bin/true", "waits")
        assert re.search(r" main \(\) at .*waits.c:2", debug("bt", on=["--pid", program.pid]))


def test_a_missing_half_of_split_dwarf_is_named():
    run(["gcc", "-g", "-gsplit-dwarf", "-c", SHOP])
    run(["gcc", "-pthread", "shop.o", "-o", "shop"])
    os.unlink("shop.dwo")
    text = crash("./shop")
    assert text.count("shop.dwo is missing") == 1 and f"shop.c:{line_of('crash')}" in text
    assert "shop.dwo is missing" in said(["trstub", "record", "--probe", PROBE, "./shop"], status=2)


def check_debug_information(program, *view_options):
    """Lines, inlined functions and variables, in the views, in probes and in GDB."""
    crash(program)
    history = said(["trview", "history", "core", *view_options])
    assert f"in ring_up at shop.c:{line_of('crash')}" in history and "with_tax" in history
    run(["trstub", "record", "--probe", PROBE, "--probe", "with_tax net", "--probe",
         f"shop.c:{line_of('crash') - 1} count", "-R", "ring_up", program])
    assert set(hits()) >= {"ring_up item->price=70 count=3", "with_tax net=70",
                           f"shop.c:{line_of('crash') - 1} count=3"}
    assert "= 231" in trview("replay").stdout
    assert f"DA:{line_of('tax')},1" in trview("export", "--format", "lcov").stdout
    assert "item: struct item *" in said(["trstub", "probes", program, "ring_up"])


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", [
    "-gdwarf-4", "-gdwarf-5", "-gdwarf-4 -gz=zlib",
    "-gdwarf-5 -Wl,--compress-debug-sections=zlib-gnu",
    "-gdwarf-5 -Wl,--compress-debug-sections=zstd", "-gdwarf-4 -gsplit-dwarf",
    "-gdwarf-5 -gsplit-dwarf", "-gdwarf-5 -gsplit-dwarf -gz=zlib"])
def test_each_kind_of_dwarf(compiler, flags):
    need(compiler)
    run([compiler, "-O1", "-g", *flags.split(), "-c", SHOP])
    if run([compiler, "-pthread", *flags.split(), "shop.o", "-o", "shop"], status=None).returncode:
        pytest.skip(f"the linker does not take {flags}")
    check_debug_information("./shop")


@pytest.mark.parametrize("compression", ["none", "zlib", "zstd"])
def test_a_separate_debug_file(shop, compression):
    Path("real/.debug").mkdir()
    debug_file = "real/.debug/shop.debug"
    if run(["objcopy", "--only-keep-debug", f"--compress-debug-sections={compression}", shop,
            debug_file], status=None).returncode:
        pytest.skip(f"objcopy does not write {compression}")
    run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug_file}", shop])
    Path("link").symlink_to(shop)
    check_debug_information("./link")


def test_a_stripped_binary_is_still_of_use(shop):
    run(["strip", shop])
    assert re.search(r"^=> 0x\w+ in shop\+0x", crash(shop), re.M)
    run(["trstub", "record", "--probe", "malloc arg1 if arg1 == 70", shop])
    assert len(hits()) == 1 and "getenv" in report()
    assert "no symbols" in said(["trstub", "probes", shop], status=1)


@pytest.mark.parametrize("size", ["8M", "8MiB", "8mb", "8 MB", "8192k", "8Mi", "0.0078125G"])
def test_sizes(size):
    text = gdb_batch("/bin/true", "record btrace", "info record", stub=["--size", size])
    assert "Buffer size: 8MB" in text


def test_every_command_takes_a_size(shop):
    for command in ("run", "live", "record"):
        run(["trstub", command, "--size", "1.5mb", shop])
    assert "Recorded" in debug("info record", on=["--core", "trstub.trace", "--size", "1.5MiB"])


def test_times(build):
    program = build("nap.c", text="#include <unistd.h>\nvoid nap(void) { usleep(30000); }\n"
                    "int main(void) { nap(); }")
    run(["trstub", "record", program])
    for typed in ("25ms", "0.025s", ".025 sec", "25000us", "25000µs", "25000μs", "25MS", "25msec",
                  "25 milliseconds"):
        assert "nap" in report("-t", typed)
    assert "nap" not in report("-t", "1.5h")
    assert "nap" in report("-r", "0.001ms~1.5 hours") and "nap" not in report("-r", "1.5h~")
    assert "nap();" not in said(["trstub", "live", "-t", "1.5h", "--", program])
    assert "Recorded" in debug("info record", on=["--core", "trstub.trace", "-r", "0~1.5h"])
    run(["trstub", "record", "-t", "0.025s", program])
    assert "nap" in report()
    assert "saved" not in said(["trstub", "run", "--slower-than", "nap=1.5 h", program])
    with Background(["cat"]) as cat:
        run(["trstub", "record", "-p", cat.pid, "--duration", "0.05s"])
    assert "detached" in trview("info").stdout
