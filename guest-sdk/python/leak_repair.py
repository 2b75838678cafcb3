"""Stops the leak in componentize-py's runtime, by adding one function to the built component.

The runtime's `wit_dylib_pop_list` copies each `bytes` that leaves Python, and nothing frees the copy.
Python cannot reach it. So that export is pointed at a wrapper, which hands the copy to the runtime's
own `wit_dylib_dealloc_bytes`, to be freed once the host has read it.
"""

from io import BytesIO

POP_LIST, DEALLOCATE = b"wit_dylib_pop_list", b"wit_dylib_dealloc_bytes"
HEADER_BYTES = 8
# The ids of a component's section and of a module's.
CORE_MODULE = 1
TYPES, IMPORTS, FUNCTIONS, EXPORTS, CODE = 1, 2, 3, 7, 10
# The kinds of import and export.
FUNCTION, TABLE, MEMORY, GLOBAL = range(4)


def repair(component: bytes) -> bytes:
    sections = split(component)
    runtimes = [
        index
        for index, (section, module) in enumerate(sections)
        if section == CORE_MODULE and POP_LIST in dict(split(module)).get(EXPORTS, b"")
    ]
    if len(runtimes) != 1:
        raise ValueError("the component does not hold componentize-py's runtime exactly once")
    sections[runtimes[0]] = CORE_MODULE, with_wrapper(sections[runtimes[0]][1])
    return join(component, sections)


def with_wrapper(module: bytes) -> bytes:
    """The wrapper and its type go last, so that no index changes."""
    sections = split(module)
    old = dict(sections)
    exports = read_exports(old[EXPORTS])
    body = wrapper(exports[POP_LIST][1], exports[DEALLOCATE][1])
    exports[POP_LIST] = FUNCTION, imported_functions(old[IMPORTS]) + count(old[FUNCTIONS])
    entries = [sized(name) + bytes([kind]) + number(index) for name, (kind, index) in exports.items()]
    new = {
        TYPES: appended(old[TYPES], b"\x60\x03\x7f\x7f\x7f\x01\x7f"),  # (i32, i32, i32) -> i32
        FUNCTIONS: appended(old[FUNCTIONS], number(count(old[TYPES]))),
        EXPORTS: number(len(entries)) + b"".join(entries),
        CODE: appended(old[CODE], sized(body)),
    }
    return join(module, [(section, new.get(section, content)) for section, content in sections])


def wrapper(pop_list: int, deallocate: int) -> bytes:
    """The code of `(context, type, where_to_write_the_copys_address) -> length`."""
    steps = [
        b"\x01\x02\x7f",  # two locals: length, copy
        b"\x20\x00\x20\x01\x20\x02\x10" + number(pop_list) + b"\x21\x03",  # length = pop_list(arguments)
        b"\x20\x02\x28\x02\x00\x22\x04",  # copy = load(third argument), which is 0 unless it was `bytes`
        b"\x04\x40",  # if copy:
        b"\x20\x00\x20\x04\x20\x03\x41\x01\x41\x01",  # context, copy, length, alignment 1, deferred
        b"\x10" + number(deallocate) + b"\x0b",  # deallocate(those)
        b"\x20\x03\x0b",  # return length
    ]
    return b"".join(steps)


def read_exports(section: bytes) -> dict[bytes, tuple[int, int]]:
    """The kind and index of each export, by name."""
    stream = BytesIO(section)
    return {read_sized(stream): (stream.read(1)[0], read_number(stream)) for _ in range(read_number(stream))}


def imported_functions(section: bytes) -> int:
    stream, functions = BytesIO(section), 0
    for _ in range(read_number(stream)):
        _module, _name, kind = read_sized(stream), read_sized(stream), stream.read(1)[0]
        if kind == FUNCTION:
            functions += 1
            read_number(stream)
        elif kind == GLOBAL:
            stream.read(2)
        elif kind in (TABLE, MEMORY):
            stream.read(kind == TABLE)
            has_maximum = read_number(stream) & 1
            for _limit in range(1 + has_maximum):
                read_number(stream)
        else:
            raise ValueError(f"componentize-py's runtime has an import of the unknown kind {kind}")
    return functions


def split(binary: bytes) -> list[tuple[int, bytes]]:
    stream, sections = BytesIO(binary), []
    stream.seek(HEADER_BYTES)
    while section := stream.read(1):
        sections.append((section[0], read_sized(stream)))
    return sections


def join(original: bytes, sections: list[tuple[int, bytes]]) -> bytes:
    return original[:HEADER_BYTES] + b"".join(bytes([section]) + sized(body) for section, body in sections)


def count(vector: bytes) -> int:
    return read_number(BytesIO(vector))


def appended(vector: bytes, item: bytes) -> bytes:
    stream = BytesIO(vector)
    return number(read_number(stream) + 1) + stream.read() + item


def read_sized(stream: BytesIO) -> bytes:
    return stream.read(read_number(stream))


def sized(content: bytes) -> bytes:
    return number(len(content)) + content


def read_number(stream: BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | read_number(stream) << 7


def number(value: int) -> bytes:
    """Unsigned LEB128."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)
