"""Talking to the stub from GDB, in the packets that docs/protocol.md lists as trstub's own."""

import re
from contextlib import contextmanager
from typing import Iterator

import gdb

PACKET_BYTES = 0x10000
PATIENCE_SECONDS = 86400


@contextmanager
def breakpoints_disabled() -> Iterator[None]:
    enabled = [each for each in gdb.breakpoints() if each.enabled]
    for each in enabled:
        each.enabled = False
    try:
        yield
    finally:
        for each in enabled:
            if each.is_valid():
                each.enabled = True


def send_packet(packet: str) -> bytes:
    connection = getattr(gdb.selected_inferior(), "connection", None)
    if not hasattr(connection, "send_packet"):
        raise gdb.GdbError("On a live stub these commands need GDB 12 or later. "
                           "`monitor core FILE` saves a core that trview reads.")
    return bytes(connection.send_packet(packet) or b"")  # type: ignore[union-attr]


def ask(packet: str) -> bytes:
    """Returns the stub's answer, which may have to wait for a replay, or raises its error."""
    timeout = gdb.parameter("remotetimeout")
    gdb.execute(f"set remotetimeout {PATIENCE_SECONDS}")
    try:
        reply = send_packet(packet)
    finally:
        gdb.execute(f"set remotetimeout {'unlimited' if timeout is None else timeout}")
    if not reply:
        raise gdb.GdbError("This stub is not trstub, so it has no history to show.")
    if reply[:1] == b"E":
        cause = reply[2:].decode(errors="replace") if reply[:2] == b"E." else "it has none"
        raise gdb.GdbError(f"Cannot read the history from the stub: {cause}")
    return reply


def read_object(name: str, annex: str = "") -> bytes:
    data = bytearray()
    while True:
        reply = ask(f"qXfer:{name}:read:{annex}:{len(data):x},{PACKET_BYTES:x}")
        data += re.sub(b"}(.)", lambda escaped: bytes([escaped[1][0] ^ 0x20]), reply[1:],
                       flags=re.S)
        if reply[:1] == b"l":
            return bytes(data)


def thread_id(thread: gdb.InferiorThread) -> int:
    pid, lwp, tid = thread.ptid
    return int(lwp or tid or pid)


def values_state() -> str:
    """Returns "present" or "past" if the selected process has values, and otherwise "stopped" or
    "none"."""
    try:
        reply = send_packet("qtrstub-values") if gdb.selected_thread() else b""
    except (gdb.error, gdb.GdbError):
        return "none"
    return reply.decode() if reply in (b"present", b"past", b"stopped") else "none"


def has_values() -> bool:
    return values_state() in ("present", "past")
