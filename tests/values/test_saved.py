"""Cores and recordings that replay. The program is its own oracle, as in test_oracle.py."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import BUILD, PROGRAMS, SOURCE, Background, Gdb, formats, run
from harness.processes import wait_until

END = "No more reverse-execution history"
ALL = os.environ.get("TRSTUB_ALL_VALUES") == "1"
SEGV = -signal.SIGSEGV


def printed_by(result):
    values = [int(value) for value in re.findall(r"seen (\d+)", result.stdout)]
    assert values
    return values


def record(*argv, status=0):
    """glibc overwrites what is freed, so that a log which is closed late cannot rely on that."""
    return run(["trstub", "record", "--values", "-o", "saved", "--", *argv], status=status,
               env={"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"})


def crash(*argv, options=(), status=SEGV):
    return run(["trstub", "run", "--values", *options, "-o", "saved", "--", *argv], status=status)


def serving(*options, **more):
    """GDB is given no program, and reads every file through the stub."""
    return Gdb(None, target=f"target remote | trstub --core saved {' '.join(map(str, options))}",
               before=["set sysroot target:", "handle SIGALRM SIGCHLD nostop noprint pass"], **more)


def values_going_back(gdb):
    gdb("break seen")
    values = []
    while END not in gdb("reverse-continue"):
        values.append(gdb.value("value"))
    return values[::-1]


def values_in(path):
    return [each.get("values") for each in
            json.loads(run(["trview", "info", "--json", path]).stdout)["processes"]]


@pytest.mark.parametrize("kind", ["clocks", "sockets", "race", "timer", "generated", "mappings",
                                  "shared", "changing_file"])
def test_a_recording_has_what_the_program_printed(build, kind):
    printed = printed_by(record(build("inputs.c"), kind))
    with serving() as gdb:
        assert values_going_back(gdb) == printed


@pytest.mark.parametrize("kind", ["sockets", "race", "timer"])
def test_a_core_has_what_the_program_printed(build, kind):
    result = crash(build("inputs.c"), kind, status=0, options=["--snapshot-on", "exit"])
    printed = printed_by(result)
    with serving() as gdb:
        assert values_going_back(gdb) == printed


@pytest.mark.parametrize("save", [crash, lambda program: record(program, status=SEGV)],
                         ids=["core", "recording"])
def test_a_packed_file_needs_no_other(save):
    run(["gcc", "-g", "-o", "orders", SOURCE / "examples/orders.c"])
    run(["objcopy", "--only-keep-debug", "orders", "orders.debug"])
    run(["objcopy", "--strip-all", "--add-gnu-debuglink=orders.debug", "orders"])
    save("./orders")
    assert "added" in run(["trstub", "pack", "saved"]).stderr
    assert "added 0 files" in run(["trstub", "pack", "saved"]).stderr
    os.remove("orders.debug")
    shutil.copy("/bin/true", "orders")
    assert re.search(r"/orders \(packed\)", run(["trview", "info", "saved"]).stdout)
    assert "exactly" in run(["trstub", "check", "saved"]).stdout
    commands = ["print (int)getpagesize()", "watch -l order->customer", "reverse-continue",
                "delete", "continue"]
    shown = run(["trstub", "gdb", "--core", "saved", "-nx", "-batch",
                 *(f"-ex={each}" for each in commands)], merge=True).stdout
    assert re.search(r"= 4096.*in refuse .*orders.c:27.*SIGSEGV", shown, re.S)


def need_namespaces():
    if os.getuid() or run(["unshare", "-mpf", "--mount-proc", "true"], status=None).returncode:
        pytest.skip("only root can make a root folder and a pid namespace of its own")


def test_packed_files_serve_another_user_in_a_clean_root():
    """The root has this machine's /usr, for GDB, so the program is given a libc of its own."""
    need_namespaces()
    for name in "libc.so.6", "ld-linux-x86-64.so.2":
        shutil.copy(run(["gcc", f"-print-file-name={name}"]).stdout.strip(), name)
    run(["gcc", "-g", "-D_GNU_SOURCE=", "-pthread", "-o", "inputs", PROGRAMS / "inputs.c",
         f"-Wl,-rpath={Path.cwd()},-dynamic-linker={Path.cwd()}/ld-linux-x86-64.so.2"])
    shutil.copytree(BUILD / "gdb-scripts", "root/opt/gdb-scripts")
    for name in "trstub", "trview":
        shutil.copy(BUILD / name, "root/opt")
    printed = {}
    for kind in ["clocks", *["sockets", "race", "timer", "generated", "shared"] * ALL]:
        for command in ["run", "--snapshot-on", "exit"], ["record"]:
            path = f"root/opt/{kind}.{command[0]}"
            printed[path[4:]] = printed_by(
                run(["trstub", *command, "--values", "-o", path, "--", "./inputs", kind]))
            run(["trstub", "pack", path])
    Path("root/opt/back.gdb").write_text(
        'handle SIGALRM SIGCHLD nostop noprint pass\nbreak seen\nreverse-continue\n'
        'while $_caller_is("seen", 0)\nprintf "seen %lu\\n", value\nreverse-continue\nend\n')
    run(["chmod", "-R", "a+rX", "root"])
    enter = """cd root
        for name in usr etc dev proc bin lib lib64; do
            mkdir -p $name; mount --rbind /$name $name
        done
        [ ! -d usr/lib/debug ] || mount -t tmpfs none usr/lib/debug
        mkdir -p tmp; mount -t tmpfs none tmp
        exec chroot --userspec=65534:65534 . env -i -C /tmp PATH=/opt:/usr/bin:/bin "$@"
    """

    def inside(*argv):
        return run(["unshare", "-m", "sh", "-ec", enter, "sh", *argv], merge=True).stdout
    for path, values in printed.items():
        shown = inside("trstub", "gdb", "--core", path, "-nx", "-batch", "-x", "/opt/back.gdb")
        assert [int(each) for each in re.findall(r"^seen (\d+)", shown, re.M)] == values[::-1]
    for path in "/opt/clocks.run", "/opt/clocks.record":
        shown = inside("sh", "-ec", f"""trstub check {path}
            trstub record --from {path} --probe 'seen value'; trview events
            trstub gdb --core {path} -nx -batch -ex 'trstub history 1000'""")
        assert [int(each) for each in re.findall(r"seen value=(\d+)", shown)] == printed[path]
        assert re.search(r"seen.* from inputs.c", shown) and "cannot open" not in shown


def assert_finds_the_spoiler(printed):
    assert "2 snapshots" in values_in("saved")[0]
    assert "exactly to its end" in run(["trstub", "check", "saved"]).stdout
    with serving() as gdb:
        gdb("watch -l target", "reverse-continue")
        assert "spoil" in gdb("frame")
        gdb("delete", "break seen", "reverse-continue")
        assert gdb.value("value") == printed[-3]


def test_a_process_that_was_attached_to_has_values_in_its_core(build):
    with Background([build("long_run.c"), 400, "waits"]) as program:
        program.expect("ready")
        with Background(["trstub", "run", "--values", "--window", "100ms", "-o", "saved",
                         "-p", program.pid]) as stub:
            status = Path(f"/proc/{program.pid}/status")
            wait_until(lambda: "TracerPid:\t0" not in status.read_text())
            program.send("")
            assert stub.wait() == 128 + signal.SIGSEGV and "with values" in stub.output
        assert program.wait() == SEGV
    assert_finds_the_spoiler([int(each) for each in re.findall(r"seen (\d+)", program.output)])


def test_the_first_process_of_a_container_sees_no_snapshots(build):
    need_namespaces()
    argv = ["unshare", "-pf", "--mount-proc", build("long_run.c"), 400, "alone"]
    result = run(["trstub", "run", "--values", "--window", "100ms", "-o", "saved", "--", *argv],
                 status=run(argv, status=None).returncode)
    assert "pid 1, waited -1, SIGCHLD 0, next 2\n" in result.stdout
    assert_finds_the_spoiler(printed_by(result))


def test_a_core_rolls_its_snapshots_and_keeps_the_window(build):
    result = crash(build("long_run.c"), 900, options=["--window", "100ms"])
    printed = printed_by(result)
    assert "with values" in result.stderr and "main" in result.stderr
    assert "2 snapshots" in values_in("saved")[0]
    assert "exactly to its end" in run(["trstub", "check", "saved"]).stdout
    assert "main" in run(["gdb", "-nx", "-batch", "-ex", "bt", build("long_run.c"), "saved"]).stdout
    with serving() as gdb:
        gdb("watch -l target", "reverse-continue")
        assert "spoil" in gdb("frame")
        gdb("delete", "continue")
        gdb("break seen")
        for value in printed[:-5:-1]:
            gdb("reverse-continue")
            assert gdb.value("value") == value
        gdb("delete")
        assert END in gdb("reverse-continue")
        assert gdb.value("'long_run.c'::state") != 1 and gdb.value("'long_run.c'::target") != 0
        assert "seen" in gdb("continue", "record btrace", "record function-call-history -")


def test_a_long_recording_opens_at_its_last_snapshot_and_goes_back_past_it(build):
    printed = printed_by(record(build("long_run.c"), 1300, status=SEGV))
    assert "2 snapshots" in values_in("saved")[0]
    with serving() as gdb:
        pc = gdb.value("$pc")
        gdb("reverse-stepi")
        assert 0 < pc - gdb.value("$pc") < 16
        gdb("break seen", "reverse-continue")
        assert gdb.value("value") == printed[-1]
        assert "seen" in gdb("delete", "continue", "record btrace",
                             "record function-call-history -")
    with serving("-r", "~600ms") as gdb:
        gdb("break seen", "reverse-continue")
        assert gdb.value("value") in printed[:25] or END in gdb.output


def test_a_program_that_only_computes_logs_under_a_megabyte_a_minute(build):
    record(build("spins.c", "-static", text="""#include <unistd.h>
        int main(void) { alarm(1); for (volatile long i = 0;; i++); }"""), status=-signal.SIGALRM)
    size, unit = re.search(r"in ([\d.]+) (\w+) of inputs", values_in("saved")[0]).groups()
    assert float(size) * {"bytes": 1, "KiB": 1024}[unit] < 10**6 / 60


def test_a_recording_goes_on_without_snapshots_that_it_may_not_take(build):
    program = build("hides.c", text="""#include <sys/prctl.h>
        #include <unistd.h>
        int main(void) {
            prctl(PR_SET_DUMPABLE, 0);
            for (int i = 0; i < 150000; i++) getppid();
        }""")
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)
    run([*powerless, "trstub", "record", "--values", "-o", "saved", "--", program])
    assert "exactly to its end" in run(["trstub", "check", "saved"]).stdout


def test_a_recording_of_many_quick_calls_ends_with_a_snapshot(build):
    """It runs for a moment, but would take a second to replay."""
    record(build("asks.c", text="""#include <unistd.h>
        int main(void) { for (int i = 0; i < 150000; i++) getppid(); }"""))
    assert "1 snapshot" not in values_in("saved")[0]


def test_a_recording_has_the_branches_of_its_end(build):
    record(build("origins.c", "-O2", "-fno-stack-protector"), "threads", status=SEGV)
    shown = run(["trstub", "gdb", "--core", "saved", "-nx", "-batch", "-ex", "trstub history",
                 "-ex", "trstub backtrace"], merge=True).stdout
    assert re.search(r"SIGSEGV.*> main.*pthread_join.*#0  \w+.* at origins.c", shown, re.S)
    with serving() as gdb:
        gdb("record btrace")
        by_branches = gdb.history()[-30:]
        gdb("record stop")
        for address in by_branches[::-1]:
            gdb("reverse-stepi")
            assert gdb.value("$pc") == address


def test_each_part_replays_where_the_past_was_begun_afresh(build):
    result = record(build("inputs.c"), "rewritten_elf")
    printed = printed_by(result)
    assert result.stderr.count("now begins here") == 2
    assert "exactly to its end, in 3 parts" in run(["trstub", "check", "saved"]).stdout
    times = re.findall(r"[\d.]+ms~[\d.]+ms", run(["trview", "info", "saved"]).stdout)
    assert len(times) == len(printed)
    for time, value in zip(times, printed):
        with serving("-r", time) as gdb:
            assert values_going_back(gdb) == [value]
    run(["trstub", "record", "--from", "saved", "--probe", "seen value"])
    events = run(["trview", "events"]).stdout
    assert [int(each) for each in re.findall(r"value=(\d+)", events)] == printed


def test_the_program_before_an_exec_is_chosen_by_its_time(build):
    printed = printed_by(record("sh", "-c", f"exec {build('inputs.c')} robust"))
    shell, program = re.findall(r"[\d.]+ms~[\d.]+ms", run(["trview", "info", "saved"]).stdout)
    with serving("-r", shell) as gdb:
        assert "execve" in gdb("frame")
    with serving("-r", program) as gdb:
        assert values_going_back(gdb) == printed


def inputs_bytes():
    return sum(each.end - each.begin for each in formats.trailer(Path("saved").read_bytes()))


def test_a_vfork_costs_only_the_pages_that_its_child_wrote(build):
    printed = printed_by(crash(build("inputs.c"), "vforks", status=0,
                               options=["--snapshot-on", "exit"]))
    assert inputs_bytes() < 4 << 20
    assert "exactly to its end" in run(["trstub", "check", "saved"]).stdout
    with serving() as gdb:
        assert values_going_back(gdb) == printed


def test_a_core_holds_a_file_once_however_often_it_is_mapped(build):
    Path("data").write_bytes(os.urandom(1 << 20))
    crash(build("remaps.c", text="""#include <fcntl.h>
        #include <sys/mman.h>
        int main(void) {
            for (int i = 0; i < 20; i++)
                mmap(0, 1 << 20, PROT_READ, MAP_PRIVATE, open("data", 0), 0);
            return *(volatile int *)0;
        }"""))
    assert inputs_bytes() < 5 << 20
    assert "exactly to its end" in run(["trstub", "check", "saved"]).stdout


def test_snapshots_pass_over_terabytes_that_are_only_reserved(build):
    crash(build("reserves.c", text="""#include <sys/mman.h>
        #include <time.h>
        int main(void) {
            mmap(0, 80L << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
            while (clock() < CLOCKS_PER_SEC / 4)
                for (volatile int i = 0; i < 100000; i++);
            return *(volatile int *)0;
        }"""), options=["--window", "50ms"])
    assert "2 snapshots" in values_in("saved")[0]


def test_a_cut_recording_replays_up_to_the_cut(build):
    printed = printed_by(record(build("long_run.c"), 250, status=SEGV))
    whole = Path("saved").read_bytes()
    blocks = [each for each in formats.chunks(whole) if each.type == formats.VALUES]
    Path("saved").write_bytes(whole[:blocks[-2].begin + 30])
    assert "up to where the file was cut" in run(["trstub", "check", "saved"]).stdout
    with serving() as gdb:
        found = values_going_back(gdb)
        assert 0 < len(found) < len(printed) and found == printed[:len(found)]


def test_each_process_of_a_tree_replays_without_its_inputs(build):
    Path("input").write_text("b\na\n")
    result = record("sh", "-c", f"sort < input; {build('inputs.c')} clocks; exit 3", status=3)
    os.remove("input")
    checked = run(["trstub", "check", "saved"]).stdout
    assert re.search(r"\(sort\): replays exactly", checked)
    with serving("--tid", re.search(r"process (\d+) \(inputs", checked)[1]) as gdb:
        assert values_going_back(gdb) == printed_by(result)
    assert "trstub record --from" in run(["trview", "report", "saved"], status=1).stderr


def test_memory_that_is_not_to_be_dumped_stays_out(build):
    result = crash(build("long_run.c"), 500, "secret", options=["--window", "50ms"])
    assert "MADV_DONTDUMP" in result.stderr
    secret = re.search(r"secret (\w+)", result.stdout)[1].encode()
    whole = Path("saved").read_bytes()
    bodies = b"".join(each.body for each in formats.trailer(whole))
    assert b"long_run" in bodies and bytes.fromhex(secret.decode())[::-1] not in bodies + whole
    assert "MADV_DONTDUMP" in run(["trstub", "check", "saved"], status=1).stdout


def test_a_core_replays_from_its_start_while_it_has_that_rather_than_lack_memory(build):
    result = crash(build("long_run.c"), 600, "secret", options=["--window", "400ms"])
    assert "MADV_DONTDUMP" in result.stderr
    with serving() as gdb:
        gdb("break seen", "reverse-continue")
        assert gdb.value("value") == printed_by(result)[-1]


@pytest.mark.parametrize("save", [crash, lambda program: record(program, status=SEGV)],
                         ids=["core", "recording"])
def test_the_first_step_back_is_of_the_thread_that_is_shown(build, save):
    save(build("idle.c", "-O2", text="""#include <pthread.h>
        #include <unistd.h>
        int main(void) {
            pthread_create(&(pthread_t){0}, NULL, (void *)pause, NULL);
            usleep(10000);
            return *(volatile int *)0;
        }"""))
    for before in [], ["info threads"], ["thread apply all backtrace"]:
        shown = run(["trstub", "gdb", "--core", "saved", "-nx", "-batch",
                     *(f"-ex={each}" for each in [*before, "reverse-stepi", "thread"])]).stdout
        assert "Current thread is 1 " in shown and "SIGTRAP" not in shown
    idle = re.findall(r"^thread (\d+)", run(["trview", "info", "saved"]).stdout, re.M)[-1]
    with serving("--tid", idle) as gdb:
        assert "pause" in gdb("frame")


@pytest.mark.parametrize("lingering", [0, 800])
def test_a_core_after_a_caught_fault_goes_back_from_the_fault(build, lingering):
    crash(build("long_run.c"), 200, "caught", lingering, status=-signal.SIGABRT,
          options=["--window", "100ms"])
    with serving() as gdb:
        pc = gdb.value("$pc")
        gdb("reverse-stepi")
        assert 0 < pc - gdb.value("$pc") < 16
        assert "spoil" in gdb("watch -l target", "reverse-continue", "frame")


def test_a_debugger_saves_values_too(build):
    with Gdb(build("inputs.c"), args=["clocks"], stub=["--values"]) as gdb:
        assert "with values" in gdb("break exit", "continue", "monitor core saved")
        printed = [int(value) for value in re.findall(r"seen (\d+)", gdb.output)]
    with serving() as gdb:
        assert values_going_back(gdb) == printed


def test_gdb_waits_for_a_replay_that_outlasts_its_timeout(build):
    """The replayer is held up for longer than GDB would wait in silence."""
    printed = printed_by(record(build("inputs.c"), "race"))
    held = ("trstub --core saved <&0 & while read replayer < /proc/$!/task/$!/children; "
            "[ -z $replayer ]; do sleep 0.01; done; "
            "kill -STOP $replayer; sleep 5; kill -CONT $replayer; wait")
    with Gdb(None, target=f"target remote | bash -c '{held}'",
             before=["set sysroot target:", "set remotetimeout 1"]) as gdb:
        assert values_going_back(gdb) == printed


def test_a_tree_stores_what_its_processes_share_once():
    record("true")
    one = os.path.getsize("saved")
    record("sh", "-c", "env /bin/true; " * 4)
    assert os.path.getsize("saved") < 2 * one
    assert run(["trstub", "check", "saved"]).stdout.count("(true): replays exactly") == 4


def test_until_failure_keeps_only_the_run_that_fails():
    Path("input").write_text("x\n")
    third = 'read word; echo $word >>runs; [ $(wc -l <runs) != 3 ] || kill -USR1 $$'
    words = ["trstub", "record", "--values", "-o", "saved"]
    none = run([*words, "--until-failure=2", "--", "true"])
    assert "no run failed, of 2" in none.stderr and os.listdir() == ["input"]
    result = run(["sh", "-c", 'exec "$@" <input', "sh", *words, "--until-failure", "--",
                  "sh", "-c", third], status=-signal.SIGUSR1)
    assert "run 3 failed" in result.stderr and Path("runs").read_text() == "x\n" * 3
    assert "killed by SIGUSR1" in run(["trview", "info", "saved"]).stdout
    assert sorted(os.listdir()) == ["input", "runs", "saved"]


def test_probes_in_a_core_with_values_span_system_calls(build):
    result = crash(build("long_run.c"), 100, options=["--probe", "seen%return"])
    events = run(["trview", "events", "saved"]).stdout
    assert events.count("seen") == len(printed_by(result))
    assert "exactly" in run(["trstub", "check", "saved"]).stdout
