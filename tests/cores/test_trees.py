"""Attaching with -p to processes that have children already, and to several at once."""

import json
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from harness import Background, run
from harness.faults import status_field
from harness.processes import descendants, wait_until
from harness.views import need

FAMILY = """
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
void poked(int number) { puts("poked"); fflush(stdout); }
int main(void)
{
    signal(SIGUSR1, poked);
    if (!fork())
        _exit(0); /* stays a zombie */
    if (!fork() && !fork()) {
        printf("grandchild %d\\n", getpid());
        fflush(stdout);
    }
    for (;;)
        pause();
}
"""


def await_tracing(*pids):
    wait_until(lambda: all(int(status_field(pid, "TracerPid")) for pid in pids))


def recorded_pids(path):
    processes = json.loads(run(["trview", "info", "--json", path]).stdout)["processes"]
    return {process["pid"] for process in processes}


def test_a_grandchild_that_was_there_before_is_saved(build):
    with Background([build("family.c", text=FAMILY)]) as family:
        grandchild = int(family.expect(r"grandchild (\d+)\n")[1])
        with Background(["trstub", "run", "--snapshot-on", "poked", "-p", family.pid]) as stub:
            await_tracing(grandchild)
            os.kill(grandchild, signal.SIGUSR1)
            family.expect("poked")
            os.kill(grandchild, signal.SIGSEGV)
            stub.expect(rf"(?s)died of SIGSEGV.*--core trstub.{grandchild}.2.core")
            os.kill(stub.pid, signal.SIGINT)
            assert stub.wait() == 0
        assert "left out" not in stub.output
        assert {path.name for path in Path().iterdir()} == {
            f"trstub.{name}.core" for name in (grandchild, f"{grandchild}.2", family.pid)}
        assert "trstub" not in Path(f"/proc/{family.pid}/maps").read_text()


@pytest.mark.parametrize("options, count", [([], 3), (["--no-children"], 1)])
def test_a_whole_run_has_the_children_unless_told_otherwise(build, options, count):
    with Background([build("family.c", text=FAMILY)]) as family:
        family.expect("grandchild")
        run(["trstub", "record", "-p", family.pid, *options, "--duration", "50ms"])
    assert len(recorded_pids("trstub.trace")) == count


def test_a_process_that_is_named_twice_or_is_also_a_child_is_taken_once(build):
    with Background([build("family.c", text=FAMILY)]) as family:
        grandchild = family.expect(r"grandchild (\d+)\n")[1]
        assert run(["trstub", "record", "-p", grandchild, "-p", family.pid, "-p", family.pid,
                    "--duration", "50ms"]).stderr == ""
    assert len(recorded_pids("trstub.trace")) == 3


def test_trstub_leaves_itself_out_of_its_parents_children():
    assert run(["sh", "-c", "trstub record -p $$ --duration 50ms; true"]).stderr == ""


@pytest.mark.parametrize("command", ["run", "record", "live"])
def test_trstub_stays_for_every_named_process_and_exits_with_128_plus_the_signal(build, command):
    service = [build("service.c")]
    with Background(service) as first, Background(service) as second:
        first.expect("ready")
        second.expect("ready")
        with Background(["trstub", command, "-p", first.pid, "-p", second.pid]) as stub:
            await_tracing(first.pid, second.pid)
            first.process.stdin.close()
            assert first.wait() == 0
            second.send("crash")
            assert stub.wait() == 128 + signal.SIGABRT
    assert command != "run" or Path(f"trstub.{second.pid}.core").exists()


def test_a_wrong_pid_lets_the_others_go(build):
    with Background([build("service.c")]) as service:
        service.expect("ready")
        assert "process 4194304" in run(["trstub", "run", "-p", service.pid, "-p", 4194304],
                                        status=1).stderr
        service.send("still")
        service.expect("answered still")


def test_nginx_leaves_a_core_when_a_worker_crashes():
    need("nginx")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    folders = "".join(f"{kind}_temp_path .;"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    Path("nginx.conf").write_text(f"""
        daemon off; pid pid; error_log stderr notice; events {{}}
        {"user root;" if os.geteuid() == 0 else ""}
        http {{ access_log off; {folders}
                server {{ listen 127.0.0.1:{address[1]}; return 200 served; }} }}""")

    def fetch():
        with socket.create_connection(address, timeout=60) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert connection.makefile("rb").read().endswith(b"served")

    with Background(["nginx", "-e", "stderr", "-p", Path.cwd(), "-c", "nginx.conf"]) as master:
        worker = int(master.expect(r"start worker process (\d+)\n")[1])
        fetch()
        with Background(["trstub", "run", "-o", "cores/", "-p", master.pid]) as stub:
            await_tracing(master.pid, worker)
            fetch()
            os.kill(worker, signal.SIGSEGV)
            stub.expect("trstub gdb --core")
            fetch()
            os.kill(stub.pid, signal.SIGINT)
            assert stub.wait() == 0
        fetch()
        assert worker not in descendants(master.pid)
    calls = run(["trview", "report", f"cores/trstub.{worker}.core"]).stdout
    assert re.search(r" 1 +ngx_http_parse_request_line\n", calls)
