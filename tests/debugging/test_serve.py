"""The stub's command line, its transports, and what it says when something is wrong."""

import os
import pty
import random
import re
import shutil
import signal
import socket
import stat
import struct
import tty
from pathlib import Path

import pytest
from harness import Background, Gdb, gdb_batch, listening_stub, run, wait_until
from harness.remote import Remote


@pytest.fixture
def program(build):
    return build("debuggee.c")


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def launched_pid(stub):
    return int(re.search(r"created; pid = (\d+)", stub.output)[1])


@pytest.mark.parametrize("command", [[], ["gdb"]])
def test_help_goes_to_stdout_and_fits_a_terminal(command):
    shown = run(["trstub", *command, "--help"])
    assert shown.stdout.startswith(" ".join(["Usage: trstub", *command])) and not shown.stderr
    assert "--recorder" in shown.stdout
    assert max(map(len, shown.stdout.splitlines())) <= 80


def test_version():
    assert re.fullmatch(r"trstub \d+\.\d+\.\d+\n", run(["trstub", "--version"]).stdout)


@pytest.mark.parametrize("words, complaint", [
    ([], "give a program"),
    (["--recoder", "soft", "true"], "did you mean --recorder?"),
    (["--size", "lots", "true"], "64k, 8M or 1GiB"),
    (["--size", "0", "true"], "out of range"),
    (["--size"], "needs a value"),
    (["--wrapper", "env", ":0", "true"], "needs --"),
    (["--disable-packet=Q", ":0", "true"], "vCont T Tthread"),
    ([":0"], "--multi"),
    (["--attach", ":0"], "a process id"),
    (["--attach", ":0", "sshd"], "not a process id"),
    (["gdb"], "trstub gdb -- ./prog"),
])
def test_wrong_usage_exits_2(words, complaint):
    result = run(["trstub", *words], status=2)
    assert complaint in result.stderr and "--help" in result.stderr and not result.stdout


@pytest.mark.parametrize("comm", ["127.0.0.1:0", ":0", "tcp:localhost:0", "unix:socket"])
def test_serves_on(program, comm):
    with listening_stub(program, comm=comm) as stub:
        if comm.startswith("unix:"):
            assert stat.S_IMODE(os.stat("socket").st_mode) & 0o077 == 0
        shown = gdb_batch(program, "break done", "continue", "print counter", "continue",
                          target=f"target remote {stub.address}")
        assert "= 90" in shown and "exited normally" in shown
        assert stub.wait() == 0
    assert "Child exited with status 0" in stub.output and "warning" not in stub.output
    assert not os.path.exists("socket")


def test_serves_on_ipv6(program):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with listening_stub(program, comm="[::1]:0") as stub:
        assert "exited normally" in gdb_batch(program, "continue",
                                              target=f"target remote [::1]:{stub.port}")


def test_serves_on_a_serial_line(program):
    """Two ptys joined back to back stand in for the cable."""
    (left, left_line), (right, right_line) = pty.openpty(), pty.openpty()
    for line in (left_line, right_line):
        tty.setraw(line)
    cable = f"cat <&{left} >&{right} & cat <&{right} >&{left}"
    with Background(["bash", "-c", cable], pass_fds=(left, right)), \
            Background(["trstub", os.ttyname(left_line), program]) as stub:
        stub.expect("Remote debugging using /dev/pts")
        assert "= 90" in gdb_batch(program, "break done", "continue", "print counter",
                                   target=f"target remote {os.ttyname(right_line)}")
    for fd in (left, left_line, right, right_line):
        os.close(fd)


def test_no_host_means_loopback(program):
    with listening_stub(program, comm=":0") as stub:
        tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
        bound = set(re.findall(rf" (\w+):{stub.port:04X} \w+:0000 0A", tables))
    assert "0100007F" in bound and bound <= {"0100007F", "0" * 24 + "01000000"}


def test_any_other_address_gets_a_warning(program):
    jail = ["unshare", "--net", "--map-root-user"]  # where no one else can reach it
    if run([*jail, "true"], status=None).returncode:
        pytest.skip("cannot make a network namespace")
    with Background([*jail, "trstub", "0.0.0.0:0", program]) as stub:
        stub.expect("no authentication(.|\n)*Listening on port")


def test_a_port_in_use_starts_nothing(program):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(["trstub", f":{taken.getsockname()[1]}", program], status=1)
    assert result.stderr.startswith("Can't bind address: Address already in use.\n")
    assert "choose another" in result.stderr and "created" not in result.stderr


def test_a_stale_unix_socket_is_replaced_and_nothing_else_is(program):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("socket")
    Path("notes").write_text("mine")
    with listening_stub(program, comm="unix:socket") as stub:
        for path in ("socket", "notes"):
            assert "already in use" in run(["trstub", f"unix:{path}", program], status=1).stderr
        assert "exited normally" in gdb_batch(program, "continue",
                                              target=f"target remote {stub.address}")
    assert Path("notes").read_text() == "mine"


def altered(program, name, offset=0, data=b"", mode=0o755):
    image = bytearray(program.read_bytes())
    image[offset:offset + len(data)] = data
    Path(name).write_bytes(image)
    os.chmod(name, mode)
    return f"./{name}"


@pytest.mark.parametrize("form", [[], [":0"], ["gdb", "--"]])
def test_a_bad_program_gets_its_cause_and_a_next_step(program, form):
    cases = {
        "./absent": "check the path",
        altered(program, "plain", mode=0o644): "chmod +x",
        altered(program, "narrow", 4, b"\1"): "-m64",
        altered(program, "foreign", 18, struct.pack("<H", 183)): "built for AArch64",
    }
    for path, advice in cases.items():
        result = run(["trstub", *form, path], status=1)
        assert f"cannot run {path}" in result.stderr and advice in result.stderr


def test_a_failed_run_says_why_and_the_stub_goes_on(program):
    with Gdb(program, target="target extended-remote | trstub --multi -") as gdb:
        gdb("set remote exec-file ./absent")
        assert "check the path" in gdb.attempt("run")
        assert "exited normally" in gdb(f"set remote exec-file {program}", "run")


DENY_PTRACE = r"""
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code});
    return execvp(argv[1], argv + 1);
}
"""


def test_denied_ptrace_names_the_remedy_and_leaves_the_process_running(build, program):
    container = build("deny_ptrace.c", text=DENY_PTRACE)
    with Background([program, "blocked"]) as process:
        process.expect("waiting")
        for words in (["--attach", ":0", process.pid], [":0", program]):
            result = run([container, "trstub", *words], status=1)
            assert "ptrace is denied" in result.stderr
            assert "CAP_SYS_PTRACE" in result.stderr or "ptrace_scope" in result.stderr
        assert not re.search(r"State:\t[tT]", Path(f"/proc/{process.pid}/status").read_text())


def test_an_unknown_recorder_never_falls_back(program):
    for options, env in ((["--recorder", "tape"], {}), ([], {"TRSTUB_RECORDER": "tape"})):
        assert "'tape'" in run(["trstub", *options, program], status=1, env=env).stderr


@pytest.mark.parametrize("packet", [
    "m", "m10", "mzz,4", "m10,4junk", "m10000000000000000,1", "M1000,4:00", "X1000,1:}", "G00",
    "Pffff=00", "P0=0", "Z0,1", "Z0,1,1;X5,00", "Hq0", "Hgp1.", "vCont", "vCont;x", "vKill;0",
    "vRun;6", "qRcmd,6", "qXfer:auxv:read:", "QNonStop:7", "vFile:pread:3", "QTDP:1",
])
def test_a_malformed_packet_is_refused_and_explained(program, packet):
    with listening_stub(program) as stub, Remote(stub) as remote:
        assert remote(packet).startswith("E")
        stub.expect(rf"malformed packet: .* at offset \d+ in '{re.escape(packet)}'.*debug remote")
        assert remote("vCont;c") == "W00"


def test_broken_framing_is_survived(program):
    with listening_stub(program) as stub, Remote(stub) as remote:
        remote.write(b"GET / HTTP/1.0\r\n\r\n$qC#00")
        assert remote.socket.recv(1) == b"-"
        stub.expect("malformed packet.*target remote")
        remote.write(b"$cut short")
        current = remote("qC")
        assert current == f"QC{launched_pid(stub):x}"
        remote.write(b"-")
        assert remote.receive() == current
        assert remote("m" + "0" * 1_000_000) == "E01"
        assert remote("vNoSuchPacket") == ""


def test_mutated_packets_never_crash_the_stub(program):
    seeds = [
        "m7ffffffde000,40", "x7ffffffde000,40", "p10", "g", "Hgp0.0", "Tp1.1", "qC", "qsThreadInfo",
        "qSupported:multiprocess+;xmlRegisters=i386", "qXfer:features:read:target.xml:0,100",
        "qXfer:libraries-svr4:read:start=10;prev=0:0,100", "qXfer:siginfo:write::0:ab",
        "qXfer:btrace:read:delta:0,100", "Qbtrace:bts", "Qbtrace-conf:bts:size=0x1000",
        "qCRC:7ffffffde000,10", "qSearch:memory:7ffffffde000;100;ab", "QCatchSyscalls:1;1;fff",
        "Z0,10,1;X3,220127;cmds:0,X1,27", "z2,1000,8", "QTDP:1:10:E:1:0:X3,220127-",
        "QTDP:-1:10:SM-1,10,8X1,27R0f", "QTDV:2:0:0:61", "QTFrame:range:0:ff", "qTBuffer:0,10",
        "QTNotes:user:61;", "qTsP", "qTfV", "qTV:1", "qSymbol:10:61", "qGetTLSAddr:p1.1,0,0",
        "vFile:pread:1,10,0", "vFile:fstat:0", "QThreadOptions;3:p1.1", "QPassSignals:e;10",
    ]
    dice = random.Random(1)
    with listening_stub(program) as stub, Remote(stub) as remote:
        for _ in range(4000):
            packet = list(dice.choice(seeds))
            for _ in range(dice.randrange(4)):
                at = dice.randrange(1, len(packet) + 1)
                packet[at:at + dice.randrange(3)] = dice.choice(
                    ["", ",", ":", ";", "-1", "0", "f" * 16, "}", "\0", "\xff"])
            remote("".join(packet))
            stub.read_more(0)
        assert remote("?").startswith("T")


def test_a_client_reaches_only_the_files_that_it_opened(program):
    with listening_stub(program) as stub, Remote(stub) as remote:
        assert {remote(f"vFile:close:{fd:x}") for fd in range(20)} == {"F-1,9"}


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_launched_program_dies_with_its_stub(program, ending):
    with listening_stub(program, "spin") as stub, Remote(stub) as remote:
        remote.send("vCont;c")
        stub.expect("waiting")
        stub.process.send_signal(ending)
        wait_until(lambda: is_gone(launched_pid(stub)), "the program's end")


def test_a_stub_that_is_told_to_end_leaves_an_attached_process_running(program):
    with Background([program, "blocked"]) as process:
        process.expect("waiting")
        with listening_stub(process.pid, options=["--attach", "--record"]) as stub, \
                Gdb(program, target=f"target remote {stub.address}") as gdb:
            gdb("set breakpoint always-inserted on", "break visit", "set var go = 1")
            stub.process.terminate()
            assert stub.wait() == 0
        assert process.wait() == 0 and "finished" in process.output


def test_once_ends_with_the_connection_and_multi_with_monitor_exit(program):
    with listening_stub(program, options=["--once"]) as stub:
        gdb_batch(program, "disconnect", target=f"target remote {stub.address}")
        assert stub.wait() == 0 and is_gone(launched_pid(stub))
    with listening_stub(options=["--multi"]) as stub:
        connect = f"target extended-remote {stub.address}"
        for last in ("disconnect", "monitor exit"):
            assert "exited normally" in gdb_batch(program, f"set remote exec-file {program}",
                                                  "run", last, target=connect)
        assert stub.wait() == 0


@pytest.mark.parametrize("shell", ["--startup-with-shell", "--no-startup-with-shell"])
def test_a_wrapper_starts_the_program_with_its_arguments_intact(program, shell):
    shown = gdb_batch(program, "continue", args=["echo", "a 'b' $c *", ""],
                      stub=[shell, "--wrapper", "env", "VARIABLE=wrapped", "--"])
    assert "argument <a 'b' $c *>\nargument <>\nvariable <wrapped>" in shown


def test_randomization_is_off_unless_asked_for(program):
    def stacks(*options):
        return {gdb_batch(program, "print $sp", stub=options).rpartition("= ")[2].split("\n")[0]
                for _ in range(2)}
    assert len(stacks()) == 1
    if Path("/proc/sys/kernel/randomize_va_space").read_text() != "0\n":
        assert len(stacks("--no-disable-randomization")) == 2


def test_a_bare_name_is_looked_for_here_first(program):
    shutil.copy(program, "true")
    assert "= 90" in gdb_batch(None, "break done", "continue", "print counter",
                               target="target remote | trstub - true")


@pytest.mark.parametrize("packets", ["vCont", "T", "threads"])
def test_debugging_works_without_optional_packets(program, packets):
    shown = gdb_batch(program, "break visit", "continue", "next", "finish", "delete", "continue",
                      stub=[f"--disable-packet={packets}"])
    assert "Value returned" in shown and "exited normally" in shown


def test_debug_output_goes_to_its_file(program):
    gdb_batch(program, "continue",
              stub=["--debug=all", "--debug-format=timestamp", "--debug-file=log"])
    assert re.search(r"^\d+\.\d{6} \[remote\] sent: W00", Path("log").read_text(), re.M)


ASK = """
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as stub:
    try:
        stub.sendall(b"+$qC#b4")
        print("served" if stub.recv(99) else "refused")
    except OSError:
        print("refused")
"""


def ask_as(user, stub, host="127.0.0.1"):
    if os.geteuid():
        pytest.skip("only root can be two users")
    return run(["setpriv", f"--reuid={user}", "/usr/bin/python3", "-I", "-c", ASK, host, stub.port],
               cwd="/").stdout.strip()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_another_user_is_refused_and_named_and_the_stub_goes_on(program, host):
    if ":" in host and "0" * 31 + "1" not in Path("/proc/net/if_inet6").read_text():
        pytest.skip("there is no IPv6 on loopback")
    with listening_stub(program, options=["--once"], comm=":0") as stub:
        assert ask_as(65534, stub, host) == "refused"
        stub.expect(r"refused a connection from user nobody \(uid 65534\)")
        assert ask_as(0, stub, host) == "served"


@pytest.mark.parametrize("options, env, served", [
    (["--allow-user", "nobody"], {}, [65534]), (["--allow-user", "7,4321"], {}, [4321]),
    (["--allow-user", "all"], {}, [65534, 4321]), ([], {"SUDO_UID": "4321"}, [4321])])
def test_more_users_can_be_allowed(program, options, env, served):
    with listening_stub(program, options=options, env=env) as stub:
        assert [user for user in (65534, 4321) if ask_as(user, stub) == "served"] == served


def test_a_client_that_has_closed_its_socket_is_not_taken_for_root(program):
    with listening_stub(program) as stub:
        stub.process.send_signal(signal.SIGSTOP)
        with Remote(stub) as remote:
            remote.send("k")
        stub.process.send_signal(signal.SIGCONT)
        stub.expect("refused a connection whose user is unknown")
        with Remote(stub) as remote:
            assert remote("qC").startswith("QC")


@pytest.mark.parametrize("user, comm, complaint", [("no one", ":0", "no user 'no one'"),
                                                   ("root", "unix:socket", "port on loopback")])
def test_allow_user_is_refused_where_it_could_not_work(program, user, comm, complaint):
    assert complaint in run(["trstub", "--allow-user", user, comm, program], status=1).stderr
