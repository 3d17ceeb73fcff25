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
    shown = session(["--values"], ["continue", "break credit_left", "trstub last order->customer",
                                   "frame", "info breakpoints"], ["--", orders])
    assert "refuse (order=0x" in shown and "order->customer = NULL" in shown
    assert "breakpoint     keep y" in shown and "hw watchpoint" not in shown


@pytest.mark.parametrize("commands", [["reverse-continue"], ["reverse-next"],
                                      ["set exec-direction reverse", "continue"]])
def test_a_watchpoint_is_refused_where_there_are_only_branches(orders, commands):
    shown = session([], ["continue", "watch -l order->customer", *commands, "frame"],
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
