"""Lets several builds of one library live in one process, without either running the other's code."""

import ctypes
import functools
import itertools
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DYNAMIC_SYMBOLS, GNU_UNIQUE, WEAK = 11, 10, 2
REGISTRARS = (b"_ZN5torch7LibraryC", b"aoti_torch_library_init_")
"""Every operator is registered through one of these, and torch aborts if a namespace comes twice."""
DETOUR = """
#include <string>
using Word = void*;
extern "C" {
const char* suffix;
Word (*original)(Word, Word, Word, Word, Word, Word);
Word detour(Word, Word, Word, Word, Word, Word) __asm__(NAME);
Word detour(Word a, Word b, Word c, Word d, Word e, Word f) {
  if (IS_CONSTRUCTOR) *static_cast<std::string*>(c) += suffix;
  else a = (new std::string(std::string(static_cast<char*>(a)) + suffix))->data();
  return original(a, b, c, d, e, f);
}
}
"""
_serial = itertools.count(1)


@dataclass(frozen=True)
class Isolated:
    path: Path
    suffix: str
    """What the namespaces of its operators end in."""


def isolate(library: Path, scratch: Path) -> Isolated:
    """A copy to load at once. It is loaded already if it registers operators."""
    data, suffix = bytearray(library.read_bytes()), f"_copy{next(_serial)}"
    detours = []
    for entry, name_at, is_defined in list(_symbols(data)):
        name = bytes(data[name_at : data.index(0, name_at)])
        # The loader shares these between all libraries, and a template's static may point to a kernel.
        if data[entry + 4] >> 4 == GNU_UNIQUE:
            data[entry + 4] = WEAK << 4 | data[entry + 4] & 15
        if not is_defined and name.startswith(REGISTRARS):
            data[name_at] = ord("H")
            detours.append(_detour(name.decode(), scratch))
    path = Path(tempfile.mkdtemp(dir=scratch), library.name)
    path.write_bytes(data)
    text = ctypes.create_string_buffer(suffix.encode())
    for each in detours:
        ctypes.c_void_p.in_dll(each, "suffix").value = ctypes.addressof(text)
    if detours:
        ctypes.CDLL(str(path))
    return Isolated(path, suffix)


def _symbols(data: bytearray) -> Iterator[tuple[int, int, bool]]:
    """Of a 64-bit ELF file: where each dynamic symbol and its name stand, and whether it is defined here."""
    if data[:6] != b"\x7fELF\x02\x01":
        raise ValueError("the build did not give a 64-bit shared library")
    (table,), (size, count) = struct.unpack_from("<Q", data, 0x28), struct.unpack_from("<HH", data, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", data, table + number * size) for number in range(count)]
    for kind, start, length, names in sections:
        for entry in range(start, start + length, 24) if kind == DYNAMIC_SYMBOLS else ():
            name, section = struct.unpack_from("<I2xH", data, entry)
            yield entry, sections[names][1] + name, bool(section)


@functools.cache
def _detour(name: str, scratch: Path) -> ctypes.CDLL:
    import torch

    path = Path(tempfile.mkdtemp(dir=scratch), "detour.so")
    flags = [f'-DNAME="H{name[1:]}"', f"-DIS_CONSTRUCTOR={int(name.startswith('_Z'))}", "-o", str(path)]
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-"]
    subprocess.run([*compiler, *flags], input=DETOUR, text=True, check=True)
    detour = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    original = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))[name]
    ctypes.c_void_p.in_dll(detour, "original").value = ctypes.cast(original, ctypes.c_void_p).value
    return detour
