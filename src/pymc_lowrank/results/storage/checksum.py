"""A checksum of a whole file, kept in a last line that netCDF readers never reach.

HDF5's own checksums leave out text and some of its indexes, and it can hang on a damaged one.
"""

import os
import zlib

from pymc_lowrank.results.storage.streams import Reader, Writer

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LABEL = b"\npymc-lowrank crc32 "
_LENGTH = len(_LABEL) + 9
_BLOCK = 1 << 22


def _line(file: Reader | Writer, size: int) -> bytes:
    checksum, block = 0, memoryview(bytearray(_BLOCK))
    file.seek(0)
    for start in range(0, size, _BLOCK):
        checksum = zlib.crc32(block[: file.readinto(block[: size - start])], checksum)
    return b"%s%08x\n" % (_LABEL, checksum)


def append(file: Writer) -> None:
    """End a file with its checksum."""
    line = _line(file, file.size)
    file.seek(0, os.SEEK_END)
    file.write(line)


def matches(file: Reader) -> bool | None:
    """Tell whether a file is still what its checksum says. None if it was written without one."""
    size = file.seek(max(file.size - _LENGTH, 0))
    if (line := file.read(_LENGTH) or b"").startswith(_LABEL):
        return line == _line(file, size)
    # The damage may be to the checksum itself. HDF5's header says where its own part ends.
    file.seek(0)
    header = file.read(52) or b""
    if not header.startswith(HDF5_SIGNATURE):
        return None
    at = {b"\0": 40, b"\1": 44}.get(header[8:9], 28)
    return None if int.from_bytes(header[at : at + 8], "little") == file.size else False
