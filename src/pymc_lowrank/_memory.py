"""Refusing work that cannot fit in memory, before any of it is done."""

import psutil

from pymc_lowrank import _cgroups


def available() -> int:
    """Count the bytes of memory that are free to use now, within any container's limit."""
    return int(min(psutil.virtual_memory().available, _cgroups.free_memory()))


def format_bytes(size: float) -> str:
    """Write a size such as ``1.5 GB``."""
    for suffix in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {suffix}"
        size /= 1000
    return f"{size:,.1f} TB"


def require(size: float, what: str, advice: str = "") -> None:
    """Raise `MemoryError` if `what` would take more than the bytes available."""
    if size > (free := available()):
        raise MemoryError(
            f"{what} would take {format_bytes(size)}, and {format_bytes(free)} of memory is "
            f"available. {advice}".strip()
        )
