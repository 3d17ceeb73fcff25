"""Ordinary debugging through GDB. What can be is run both with and without recording."""

import os
import re
import signal
from pathlib import Path

import pytest
from harness import BUILD, Background, Gdb, cpu_has, gdb_batch, listening_stub, run, wait_until

MULTI = "target extended-remote | trstub --multi -"


@pytest.fixture
def program(build):
    return build("debuggee.c")


@pytest.fixture(params=["0", "1"], ids=["plain", "recorded"])
def either_way(request, monkeypatch):
    monkeypatch.setenv("TRSTUB_RECORD", request.param)


# The program loads each register from `in`, and after the stop stores it to `out`.
REGISTERS = {
    "sse2": ("$xmm9.v16_int8", 16, "movdqu in(%rip), %xmm9", "movdqu %xmm9, out(%rip)"),
    "avx": ("$ymm9.v32_int8", 32, "vmovdqu in(%rip), %ymm9", "vmovdqu %ymm9, out(%rip)"),
    "avx512f": ("$zmm21.v64_int8", 64, "vmovups in(%rip), %zmm21", "vmovups %zmm21, out(%rip)"),
}


def register_program(build, load, store):
    return build("registers.c", text=f"""
        unsigned char in[64], out[64];
        int main(void) {{
            for (int i = 0; i < 64; i++) in[i] = i + 1;
            asm volatile("{load}; is_loaded: nop; {store}; is_stored: nop");
        }}""")


@pytest.mark.parametrize("feature", REGISTERS)
def test_vector_registers_are_read_and_written(build, either_way, feature):
    if not cpu_has(feature):
        pytest.skip(f"this CPU lacks {feature}")
    register, size, load, store = REGISTERS[feature]
    with Gdb(register_program(build, load, store)) as gdb:
        gdb("break *is_loaded", "break *is_stored", "continue")
        assert [gdb.value(f"{register}[{i}]") for i in range(size)] == list(range(1, size + 1))
        gdb(f"set var {register}[0] = 77", f"set var {register}[{size - 1}] = 99", "continue")
        assert [gdb.value(f"out[{i}]") for i in (0, 1, size - 1)] == [77, 2, 99]


def test_gdb_accepts_the_description_of_a_cpu_with_avx512(program):
    describer = BUILD / "tests" / "unit" / "registers"
    if not describer.exists():
        pytest.skip("the unit tests are not built; run 'make test-programs'")
    Path("cpu.xml").write_text(run([describer, "describe"]).stdout)
    shown = gdb_batch(program, "set tdesc filename cpu.xml", "maint print registers", target="")
    # GDB puts these together from their parts only if it has every one.
    assert "warning" not in shown and re.search(r"\n ?zmm31 .* 64 ", shown)
    assert re.search(r"\n ?ymm16 .* 32 ", shown) and re.search(r"\n ?k7 .* 8 ", shown)


def test_x87_registers_are_read_and_written(build, either_way):
    with Gdb(register_program(build, "fldz; fld1", "fistpl out(%rip); fstp %st")) as gdb:
        gdb("break *is_loaded", "break *is_stored", "continue")
        assert [gdb.value(name) for name in ("$st0", "$st1", "$ftag")] == [1, 0, 0x4fff]
        gdb("set var $st0 = 42", "continue")
        assert gdb.value("out[0]") == 42


def test_pkru_is_read_and_written(build, either_way):
    if not cpu_has("ospke"):
        pytest.skip("this CPU lacks protection keys")
    load = "mov $0x5550, %eax; xor %ecx, %ecx; xor %edx, %edx; wrpkru"
    with Gdb(register_program(build, load, "rdpkru; mov %eax, out(%rip)")) as gdb:
        gdb("break *is_loaded", "break *is_stored", "continue")
        assert gdb.value("$pkru") == 0x5550
        gdb("set var $pkru = 0x3300", "continue")
        assert gdb.value("*(int *)out") == 0x3300


def test_memory_is_written_read_searched_and_compared(build):
    program = build("debuggee.c", "-no-pie")
    data = os.urandom(1 << 19) + bytes(1 << 18) + b"}*#$" * (1 << 16)
    Path("in").write_bytes(data)
    needle = ", ".join(map(str, data[(1 << 18) - 3:(1 << 18) + 5]))
    with Gdb(program) as gdb:
        gdb("break ready", "continue", "restore in binary &block[0]",
            "dump memory out &block[0] &block[1 << 20]")
        found = gdb(f"find /b &block[0], +1 << 20, {needle}")
        assert f"<block+{(1 << 18) - 3}>\n1 pattern" in found
        assert ": matched" in gdb("compare-sections .text")
        gdb("set var *(char *)visit = 0x90")
        assert "MIS-MATCHED" in gdb("compare-sections .text")
        assert "Cannot access memory" in gdb.attempt("x 8")
    assert Path("out").read_bytes() == data


@pytest.mark.parametrize("kind", ["break", "hbreak"])
def test_breakpoints_and_function_calls(program, either_way, kind):
    with Gdb(program) as gdb:
        gdb("break main", "continue", f"{kind} visit", "continue", "continue")
        assert gdb.value("n") == 1
        gdb("delete")
        assert gdb.value("visit(21)") == 42
        assert "exited normally" in gdb("continue")


def test_watchpoints(program, either_way):
    with Gdb(program) as gdb:
        gdb("break ready", "continue", "watch counter")
        assert "Old value = 0\nNew value = 2" in gdb("continue")
        gdb("delete", "awatch counter")
        assert "Old value = 2\nNew value = 6" in gdb("continue")


def test_a_line_is_stepped_as_one_range(program, either_way):
    with Gdb(program, stub=["--remote-debug", "--debug-file=log"]) as gdb:
        gdb("break visit", "continue", "delete", "next")
    assert Path("log").read_text().count("received: vCont;r") == 1


@pytest.mark.parametrize("handling, stops, handled", [
    ("stop pass", True, signal.SIGUSR1), ("stop nopass", True, 0),
    ("nostop noprint pass", False, signal.SIGUSR1),
])
def test_signals(program, either_way, handling, stops, handled):
    with Gdb(program, args=["signal"]) as gdb:
        shown = gdb(f"handle SIGUSR1 {handling}", "continue")
        assert ("received signal SIGUSR1" in shown) == stops
        if stops:
            assert gdb.value("$_siginfo.si_signo") == signal.SIGUSR1
            shown = gdb("continue")
        assert f"handled {handled}\n" in shown


@pytest.mark.parametrize("mode", ["spin", "blocked", "masked"])
def test_ctrl_c(program, either_way, mode):
    with Gdb(program, args=[mode]) as gdb:
        gdb.send("continue")
        gdb.expect("waiting")
        assert "received signal SIGINT" in gdb.interrupt()
        assert "wait_in" in gdb("backtrace")
        assert gdb.value("$_siginfo.si_signo") == signal.SIGINT
        assert "exited normally" in gdb("set var go = 1", "continue")


def test_non_stop_stops_one_thread_and_leaves_the_other(program, either_way):
    with Gdb(program, args=["spinners"], before=["set non-stop on"]) as gdb:
        gdb.send("continue &")
        gdb.expect("waiting")
        gdb.unread = ""
        gdb("info threads", "thread 2")
        gdb.send("interrupt")
        gdb.expect(r"Thread 2 .* stopped(.|\n)*\d+\t")
        assert re.search(r"1 +Thread.*\(running\)", gdb("info threads"))
        before = gdb.value("counter")
        wait_until(lambda: gdb.value("counter") != before, "the first thread to count")
        assert "exited normally" in gdb("set var go = 1", "continue")


def test_connecting_in_non_stop_to_several_stopped_threads(program):
    with listening_stub(program, "threads", 3) as stub:
        connect = f"target remote {stub.address}"
        gdb_batch(program, "break done", "continue", "disconnect", target=connect)
        with Gdb(program, before=["set non-stop on"], target=connect) as gdb:
            wait_until(lambda: "running" not in gdb("info threads"), "all to show as stopped")
            assert len(re.findall(r"\d +Thread", gdb("info threads"))) == 4


def test_attaching_in_non_stop_stops_one_thread(program):
    with Background([program, "spinners"]) as process:
        process.expect("waiting")
        with Gdb(program, before=["set non-stop on"],
                 target=f"target remote | trstub --attach - {process.pid}") as gdb:
            assert gdb("info threads").count("(running)") == 1
            gdb("set var go = 1", "detach")
        assert process.wait() == 0


@pytest.mark.parametrize("mode", ["spinners", "churn"])
def test_attach_and_detach(program, either_way, mode):
    with Background([program, mode]) as process, Gdb(program, target=MULTI) as gdb:
        process.expect("waiting")
        for _ in range(5):
            gdb(f"attach {process.pid}", "break visit")
            stats = Path(f"/proc/{process.pid}/task").glob("*/stat")
            tasks = {int(path.parent.name) for path in stats if ") t " in path.read_text()}
            assert set(map(int, re.findall(r"Thread \d+\.(\d+)", gdb("info threads")))) == tasks
            gdb("stepi", "detach")
        gdb(f"attach {process.pid}", "set var go = 1", "continue", "detach")
        assert process.wait() == 0 and "finished" in process.output


def test_detaching_delivers_the_signal_that_stopped_the_program(program, either_way):
    with listening_stub(program, "signal") as stub:
        gdb_batch(program, "continue", "detach", target=f"target remote {stub.address}")
        stub.expect(f"handled {signal.SIGUSR1}")


def test_a_program_killed_from_outside_is_reported_at_the_next_resume(program):
    with Gdb(program) as gdb:
        gdb("break ready", "break done", "continue")
        pid = int(re.search(r"process (\d+)", gdb("info inferiors"))[1])
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the stub to reap it")
        assert "SIGKILL" in gdb.attempt("continue")


@pytest.mark.parametrize("follow", ["parent", "child"])
def test_fork_and_exec(program, either_way, follow):
    with Gdb(program, args=["fork"]) as gdb:
        gdb(f"set follow-fork-mode {follow}", "catch fork", "catch exec", "break done")
        assert "forked process" in gdb("continue")
        if follow == "child":
            assert f"exec'd {program}" in gdb("continue")
        gdb("continue")
        assert gdb.value("counter") == (6 if follow == "child" else 0)


def test_a_clone_that_shares_memory_is_a_thread(program, either_way):
    with Gdb(program, args=["clone"]) as gdb:
        gdb("break visit", "break done")
        assert re.search(r"Thread 2 .* visit \(n=21\)", gdb("continue"))
        assert "Thread 1" in gdb("continue")
        assert "clone ended with 42" in gdb("continue")


def test_a_leader_that_exits_first(program, either_way):
    with Gdb(program, args=["leader"]) as gdb:
        gdb("break done", "continue")
        assert gdb.value("own") == 7 and "AT_ENTRY" in gdb("info auxv")
        assert "exited normally" in gdb("continue")


def test_a_thousand_threads(program, either_way):
    with Gdb(program, args=["threads", 1000], before=["set print thread-events off"]) as gdb:
        listed = gdb("break done", "continue", "info threads")
        assert len(set(re.findall(r'"(?:odd|even)-(\d+)"', listed))) == 1000
        assert "exited normally" in gdb("continue")


@pytest.mark.parametrize("flags", [[], ["-static"]], ids=["dynamic", "static"])
def test_thread_local_variables_and_handles(build, flags):
    with Gdb(build("debuggee.c", *flags), args=["threads", 3]) as gdb:
        gdb("break done", "continue")
        assert gdb.value("own") == -1
        for i in range(3):
            gdb(f"python gdb.selected_inferior().thread_from_handle("
                f"gdb.parse_and_eval('handles[{i}]')).switch()")
            assert gdb.value("own") == i
            assert gdb("python print(gdb.selected_thread().name)").endswith(f"-{i}\n")


def test_a_libthread_db_of_another_version_is_explained(build):
    static = build("debuggee.c", "-static")
    with Gdb(static) as gdb:
        gdb("break done", "continue")
        symbol = re.search(r"\w*nptl_version", run(["nm", static]).stdout)[0]
        gdb(f"set var *(char *)&{symbol} = '9'")
        gdb.attempt("print own")
        assert re.search(r"does not match the program's C library \(glibc 9\.", gdb.output)


def test_libraries_and_files(program):
    data = os.urandom(300_000)
    Path("here").write_bytes(data)
    with Gdb(program, before=["set sysroot target:"]) as gdb:
        gdb("break ready", "continue", "remote put here there", "remote get there back",
            "remote delete there")
        assert re.search(r"Yes.*target:.*libc\.so", gdb("info sharedlibrary"))
        assert str(program) in gdb("info proc exe")
        assert "No such file" in gdb.attempt("remote get there again")
    assert Path("back").read_bytes() == data


def test_run_takes_arguments_environment_and_folder(program, either_way):
    os.mkdir("elsewhere")
    with Gdb(program, target=MULTI) as gdb:
        gdb(f"set remote exec-file {program}", "set environment VARIABLE a b", "set cwd elsewhere")
        shown = gdb("run echo 'x y' z")
        assert "argument <x y>\nargument <z>\nvariable <a b>\n" in shown
        assert f"folder <{os.getcwd()}/elsewhere>" in shown and "exited with code 03" in shown
        assert "variable <(null)>" in gdb("unset environment VARIABLE", "run")


@pytest.mark.parametrize("non_stop", ["off", "on"])
def test_output_reaches_the_user_over_a_pipe(program, non_stop):
    with Gdb(program, args=["echo"], before=[f"set non-stop {non_stop}"]) as gdb:
        gdb.send("continue")
        wait_until(lambda: gdb.read_more(0.1) and "code 03" in gdb.output and
                   "input <none>" in gdb.output, "the output and the exit")
        assert "$T05#b9+-\3 is no packet" in gdb.output


def test_no_output_is_lost_when_there_is_much():
    shown = gdb_batch(None, "continue", target="target remote | trstub seq 50000")
    assert "".join(f"{n}\n" for n in range(1, 50001)) in shown


def test_catching_system_calls(program, either_way):
    with Gdb(program, args=["echo"]) as gdb:
        gdb("break ready", "continue", "catch syscall getcwd")
        assert "call to syscall getcwd" in gdb("continue")
        assert "returned from syscall getcwd" in gdb("continue")


def test_info_os_lists_the_program(program):
    with Gdb(program, args=["threads", 2]) as gdb:
        pid = re.search(r"process (\d+)", gdb("break done", "continue", "info inferiors"))[1]
        listed = gdb("pipe info os processes | grep -v gdb-prompt")
        assert re.search(rf"^{pid} .* {program} threads 2 ", listed, re.M)
        assert len(re.findall(rf"^{pid} +debuggee ", gdb("info os threads"), re.M)) == 3


LATE_INTERRUPT = """
#include <dlfcn.h>
#include <sys/user.h>
/* Interrupts a thread that is already stopped at the entry of pause, as a race can. */
long ptrace(int request, int tid, void *address, void *data)
{
    long (*real)(int, int, void *, void *) = dlsym(RTLD_NEXT, "ptrace");
    struct user_regs_struct now;
    if (request == 24 && !real(12, tid, 0, &now) && now.orig_rax == 34 && now.rax == -38ULL)
        real(0x4207, tid, 0, 0);
    return real(request, tid, address, data);
}
"""


def test_a_late_interrupt_is_no_return_from_a_system_call(build):
    shim = build("late_interrupt.c", "-shared", "-fPIC", text=LATE_INTERRUPT)
    program = build("pausing.c", text="#include <unistd.h>\nint main(void) { return pause(); }\n")
    with Gdb(program, trstub=["env", f"LD_PRELOAD={shim}", "trstub"]) as gdb:
        gdb("catch syscall pause")
        assert gdb("continue", "continue").count("call to syscall pause") == 2


WAITS_WITH_A_MASK = """
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <unistd.h>
static void handle(int number) {}
int main(void)
{
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    signal(SIGALRM, handle);
    sigprocmask(SIG_BLOCK, &all, 0);
    raise(SIGALRM);
    sigsuspend(&none);
    raise(SIGALRM);
    ppoll(0, 0, 0, &none);
}
"""


def test_a_signal_that_only_the_call_unblocks_makes_it_return(build):
    with Gdb(build("waits_with_a_mask.c", text=WAITS_WITH_A_MASK)) as gdb:
        gdb("catch syscall rt_sigsuspend ppoll")
        for name in ["rt_sigsuspend", "ppoll"]:
            assert f"call to syscall {name}" in gdb("continue")
            assert f"returned from syscall {name}" in gdb("continue")


VFORKS = """
#include <unistd.h>
void in_child(void) {}
void in_parent(void) {}
int main(void)
{
    if (!vfork()) {
        in_child();
        execl("/bin/true", "true", (char *)0);
    }
    in_parent();
    return symlink("yes", "survived");
}
"""


def test_a_parent_that_is_detached_inside_vfork_meets_no_breakpoint(build):
    with Gdb(build("vforks.c", text=VFORKS)) as gdb:
        gdb("set follow-fork-mode child", "set detach-on-fork off", "break in_child",
            "break in_parent", "continue", "detach inferiors 1", "inferior 2", "continue")
        wait_until(Path("survived").is_symlink, "the parent to finish")
