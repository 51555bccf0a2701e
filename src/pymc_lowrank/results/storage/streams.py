"""The file objects that HDF5 reads and writes through, in place of a path.

Given a path, HDF5 crashes if a write fails and refuses a file that another program has locked, and
xarray may hand back an older handle or reopen the path when another file has taken it.
"""

import io
import os
import weakref
from pathlib import Path
from typing import Any


class _Stream(io.RawIOBase):
    """An open file with a position of its own, which a forked process therefore does not share."""

    def __init__(self, path: Path, mode: str) -> None:
        self.path, self._file, self._position = path, io.FileIO(path, mode), 0
        self._close = weakref.finalize(self, self._file.close)
        self.size = os.fstat(self.fileno()).st_size

    def close(self) -> None:
        super().close()
        if hasattr(self, "_close"):
            self._close()

    def fileno(self) -> int:
        return self._file.fileno()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, done = memoryview(buffer).cast("B"), 0
        while done < len(view) and (count := self._read_at(view[done:], self._position + done)):
            done += count
        self._position += done
        return done

    def _read_at(self, view: memoryview, position: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self.fileno(), [view], position)
        self._file.seek(position)
        return self._file.readinto(view) or 0


class Reader(_Stream):
    """Reads the file that was at a path when it was opened, and raises if that file is changed."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "r")
        self._opened_as = self._version()

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self.fileno())
        return status.st_size, status.st_mtime_ns

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer from the present position."""
        count = super().readinto(buffer)
        if self._version() != self._opened_as:
            raise OSError(f"{self.path} was overwritten while a fit was reading its draws from it.")
        return count


class Writer(_Stream):
    """Writes a new file, and never lets HDF5 see a write fail.

    After a failure it keeps the writes in memory, so that HDF5 can close the file in good order.
    Call `check` often, to stop soon after.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "x+")
        self.error: BaseException | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        """Raise the first failure, if there was one."""
        if self.error is not None:
            raise self.error

    def writable(self) -> bool:
        """Return True."""
        return True

    def write(self, data: Any) -> int:
        """Write all of `data` at the present position."""
        view, done = memoryview(data).cast("B"), 0
        try:
            self._file.seek(self._position)
            while done < len(view) and not self.error:
                done += self._file.write(view[done:])
        except OSError as error:
            self.error = error
        if done < len(view):
            self._unwritten.append((self._position, bytes(view)))
        self._position += len(view)
        self.size = max(self.size, self._position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        """Set the file's length."""
        self.size = self._position if size is None else size
        try:
            self._file.truncate(self.size)
        except OSError as error:
            self.error = self.error or error
        return self.size

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer with what was written, whether or not it reached the disk."""
        start = self._position
        view = memoryview(buffer).cast("B")[: max(self.size - start, 0)]
        count = super().readinto(view)
        view[count:] = bytes(len(view) - count)
        for position, data in self._unwritten:
            low, high = max(position, start), min(position + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - position : high - position]
        self._position = start + len(view)
        return len(view)
