"""Damaging cores and traces at random, and the limits within which they must still be read."""

import gzip

from . import formats

# Time is counted on the CPU, so that a busy machine does not fail the test.
LIMITS = ["prlimit", "--cpu=10", f"--as={4 * 10**9}", "--core=0"]
CONNECTING = ["QStartNoAckMode", "qSupported:multiprocess+;xmlRegisters=i386", "?", "g",
              "qXfer:threads:read::0,fff", "qXfer:libraries-svr4:read::0,fff",
              "qXfer:siginfo:read::0,fff", f"vFile:open:{b'/proc/1/maps'.hex()},0,0",
              f"qRcmd,{b'status'.hex()}", "Qbtrace:pt", "qXfer:btrace:read:all:0,fff",
              "Qbtrace:off", "Qbtrace:bts", "qXfer:btrace:read:all:0,fff"]


def spoil(chance, data, places):
    """Flips bits, or overwrites a run, within one of the ranges in `places`."""
    begin, end = chance.choice(places)
    end = min(end, len(data))
    if begin >= end:
        return
    at = chance.randrange(begin, end)
    size = min(chance.choice([1, 2, 4, 8, 64, 4096]), end - at)
    source = chance.randrange(len(data) - size + 1)
    data[at:at + size] = chance.choice([
        bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1:at + size],
        chance.randbytes(size), bytes(size), b"\xff" * size, data[source:source + size]])


def spoil_inside(chance, whole):
    """Damages the fields and the plain bodies of chunks, and writes them as sound ones."""
    chunks = list(formats.chunks(whole))
    for _ in range(chance.randint(1, 8)):
        index = chance.randrange(len(chunks))
        part = chance.choice(["fields", "body", "body"])
        data = bytearray(getattr(chunks[index], part))
        spoil(chance, data, [(0, len(data))])
        chunks[index] = chunks[index]._replace(**{part: bytes(data)})
    if chance.random() < 0.3:
        chunks.insert(chance.randrange(len(chunks)), chunks.pop(chance.randrange(len(chunks))))
    if whole.startswith(formats.MAGIC):
        return formats.trace(chunks)
    return formats.with_notes(whole, lambda name, _, contents:
                              formats.trace(chunks) if name == b"TRSTUB" else contents)


def damaged(chance, whole):
    has_chunks = formats.MAGIC in whole
    how = chance.choice(["cut", "spoil", "spoil", "packed", *["mend", "inside"] * 2 * has_chunks])
    if how == "inside":
        return spoil_inside(chance, whole)
    data = bytearray(gzip.compress(whole, 1, mtime=0) if how == "packed" else whole)
    # Most of a core is memory, and most of a trace is bodies, so aim at the rest too.
    chunks = list(formats.chunks(whole)) if has_chunks else []
    places = [(0, len(data))]
    if how != "packed":
        places += [(chunk.begin, chunk.end) for chunk in chance.sample(chunks, min(len(chunks), 6))]
    if data.startswith(b"\x7fELF"):
        places += [(0, 1024), *((each.offset, each.offset + min(each.stored, 8192))
                                for each, _ in formats.segments(whole)
                                if each.type == formats.PT_NOTE)] * 2
    if how == "cut":
        return data[:chance.randrange(*chance.choice(places))]
    for _ in range(chance.choice([1, 3, 10, 30])):
        spoil(chance, data, places)
    if how == "mend":
        formats.mend_checksums(data, [chunk.begin for chunk in chunks])
    return data
