"""The bytes of traces and cores, read and written from docs/format.md and not by our own code."""

import ctypes
import re
import struct
import zlib
from collections import namedtuple

MAGIC = b"\x89TRSTUB\n"
HEADER = MAGIC + b"\2\0\0\0"
SYNC = b"\xc1TRC"
(RECORDING, CLOCK, PROCESS, PROCESS_END, THREAD, THREAD_NAME, THREAD_END, MAP, UNMAP, PATHS, BLOCKS,
 PT, BTS, SIGNAL, STACK, END, SITE, HITS, CALLS, VALUES, CPU, FILE) = range(1, 23)
PT_LOAD, PT_NOTE = 1, 4

Chunk = namedtuple("Chunk", "type fields body begin end", defaults=(b"", b"", 0, 0))
Segment = namedtuple("Segment", "type flags offset address physical stored size align")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def fields(*values):
    """Numbers, bytes and text."""
    values = [value.encode() + b"\0" if isinstance(value, str) else value for value in values]
    return b"".join(varint(value) if isinstance(value, int) else varint(len(value)) + value
                    for value in values)


def word_count(blocks):
    """The ninth field of a BLOCKS chunk."""
    digits = re.findall(rb"[\x80-\xff]*[\x00-\x7f]", blocks.fields)[8]
    return sum((digit & 127) << 7 * place for place, digit in enumerate(digits))


def zstd(function, data, room, *level):
    call = getattr(ctypes.CDLL("libzstd.so.1"), function)
    call.restype = ctypes.c_size_t
    result = ctypes.create_string_buffer(room)
    size = call(result, ctypes.c_size_t(room), data, ctypes.c_size_t(len(data)), *level)
    assert size <= room
    return result[:size]


def encode(chunk, compress=False, claimed_size=None):
    body = bytes(chunk.body)
    stored = zstd("ZSTD_compress", body, len(body) + 1024, 1) if compress else body
    head = SYNC + struct.pack("<HHIIII", chunk.type, compress, len(chunk.fields), len(stored),
                              claimed_size or len(body), zlib.crc32(stored))
    return head + struct.pack("<I", zlib.crc32(head + chunk.fields)) + chunk.fields + stored


def trace(chunks):
    return HEADER + b"".join(map(encode, chunks))


def chunks(data, at=None):
    """Those of an undamaged trace file, or of a core's first note, with their plain bodies."""
    at = at or data.index(MAGIC) + len(HEADER)
    while data[at:at + 4] == SYNC:
        kind, compressed, fields_size, stored, size = struct.unpack_from("<HHIII", data, at + 4)
        start = at + 28 + fields_size
        body = data[start:start + stored]
        yield Chunk(kind, data[at + 28:start],
                    zstd("ZSTD_decompress", body, size) if compressed else body, at, start + stored)
        at = start + stored


def trailer(core):
    """The chunks after a core's memory."""
    size, magic = struct.unpack("<Q8s", core[-16:])
    assert magic == b"\x89TRAILER"
    return list(chunks(core, len(core) - 16 - size))


def value_records(body):
    """The kind, thread, address and data of each record in a VALUES chunk."""
    at = 0
    while at < len(body):
        kind, tid, address, size = struct.unpack_from("<IIQQ", body, at)
        yield kind, tid, address, body[at + 24:at + 24 + size]
        at += 24 + size + -size % 8


def value_record(kind, tid, address, data):
    return struct.pack("<IIQQ", kind, tid, address, len(data)) + data + bytes(-len(data) % 8)


def encode_trailer(new_chunks):
    data = b"".join(map(encode, new_chunks))
    return data + struct.pack("<Q8s", len(data), b"\x89TRAILER")


def with_trailer(core, new_chunks):
    return core[:trailer(core)[0].begin] + encode_trailer(new_chunks)


def mend_checksums(data, places):
    """Makes the chunks that start at these offsets of a bytearray pass for sound."""
    for at in places:
        if at + 28 <= len(data):
            fields_size, stored = struct.unpack_from("<II", data, at + 8)
            start = at + 28 + fields_size
            struct.pack_into("<I", data, at + 20, zlib.crc32(data[start:start + stored]))
            struct.pack_into("<I", data, at + 24,
                             zlib.crc32(data[at:at + 24] + data[at + 28:start]))


def segments(core):
    """Each segment with its contents."""
    table, count = struct.unpack_from("<Q16xH", core, 32)
    found = [Segment(*struct.unpack_from("<II6Q", core, table + 56 * i)) for i in range(count)]
    return [(each, core[each.offset:each.offset + each.stored]) for each in found]


def core(parts):
    """The inverse of `segments`."""
    header = b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIHHH6x", 4, 62, 1, 0, 64, 0, 0, 64,
                                                       56, len(parts))
    table, rest = b"", b""
    for segment, contents in parts:
        offset = len(header) + 56 * len(parts) + len(rest)
        table += struct.pack("<II6Q", *segment._replace(offset=offset, stored=len(contents)))
        rest += contents
    return header + table + rest


def notes(contents):
    """The name, type and contents of each note in a segment."""
    at = 0
    while at + 12 <= len(contents):
        name_size, size, kind = struct.unpack_from("<III", contents, at)
        start = at + 12 + name_size + -name_size % 4
        yield contents[at + 12:at + 11 + name_size], kind, contents[start:start + size]
        at = start + size + -size % 4


def note(name, kind, contents):
    def padded(data):
        return data + bytes(-len(data) % 4)
    return struct.pack("<III", len(name) + 1, len(contents), kind) + padded(name + b"\0") + \
        padded(contents)


def with_notes(whole, change):
    """A core in which each note has gone through change(name, type, contents); None drops it."""
    def changed(contents):
        kept = [(name, kind, change(name, kind, data)) for name, kind, data in notes(contents)]
        return b"".join(note(*each) for each in kept if each[2] is not None)
    return core([(segment, changed(contents) if segment.type == PT_NOTE else contents)
                 for segment, contents in segments(whole)])
