"""A fit as one netCDF file, written atomically and read without running any code."""

from pymc_lowrank.results.storage.fit_file import (
    FORMAT,
    FilePath,
    check_destination,
    describe,
    plain_options,
    read,
    save,
)

__all__ = ["FORMAT", "FilePath", "check_destination", "describe", "plain_options", "read", "save"]
