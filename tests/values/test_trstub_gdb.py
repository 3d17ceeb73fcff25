"""`trstub gdb` with values, and what it says of watchpoints without them."""

import signal

import pytest
from harness import SOURCE, run


@pytest.fixture
def orders(build):
    return build("orders.c", text=(SOURCE / "examples/orders.c").read_text())


def session(options, commands, subject):
    words = [word for command in commands for word in ("-ex", command)]
    return run(["trstub", "gdb", *options, "-nx", "-batch", *words, *subject], status=None,
               merge=True).stdout


def test_last_goes_back_to_the_latest_write_and_leaves_the_breakpoints(orders):
    shown = session([], ["continue", "break credit_left", "trstub last order->customer",
                         "frame", "info breakpoints"], ["--", orders])
    assert "refuse (order=0x" in shown and "order->customer = NULL" in shown
    assert "breakpoint     keep y" in shown and "hw watchpoint" not in shown


@pytest.mark.parametrize("commands", [["reverse-continue"], ["reverse-next"],
                                      ["set exec-direction reverse", "continue"]])
def test_a_watchpoint_is_refused_where_there_are_only_branches(orders, commands):
    shown = session(["--no-values"], ["continue", "watch -l order->customer", *commands, "frame"],
                    ["--", orders])
    assert "would never fire" in shown and "--values" in shown
    assert "return order->customer->credit" in shown.splitlines()[-1]


def test_plain_gdb_is_refused_a_watchpoint_in_a_core(orders):
    run(["trstub", "run", "-o", "core", "--", orders], status=-signal.SIGSEGV)
    shown = run(["gdb", "-nx", "-batch", "-ex", "target remote | trstub --core core", "-ex",
                 "watch -l order->customer", "-ex", "reverse-continue", orders], status=None,
                merge=True).stdout
    assert "would never fire" in shown and "No more reverse-execution history" not in shown


def test_values_need_the_soft_recorder(orders):
    refused = run(["trstub", "--values", "--recorder", "step", "-", orders], status=1)
    assert "--values needs the soft recorder" in refused.stderr


@pytest.mark.parametrize("options", [["--no-values"], ["--threads", "*"], ["--no-auto-record"],
                                     ["--recorder", "step"], ["-iex", "set non-stop on"]])
def test_what_goes_only_without_values_gives_branches(build, options):
    program = build("static_orders.c", "-static", text=(SOURCE / "examples/orders.c").read_text())
    shown = session(options, ["continue", "reverse-finish", "print i"], ["--", program])
    assert "$1 = <unavailable>" in shown


def test_an_editor_goes_back_through_mi_with_no_script(orders):
    commands = [f'-interpreter-exec console "target remote | trstub --values {orders}"',
                "-list-target-features", "-exec-continue", "-break-insert refuse",
                "-exec-continue --reverse", "-data-evaluate-expression order->price"]
    shown = run(["gdb", "-nx", "-i=mi", orders], input="\n".join(commands) + "\n").stdout
    assert '"reverse"' in shown and '^done,value="70"' in shown
