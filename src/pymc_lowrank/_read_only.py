"""Letting PyTensor be imported where the home folder is read-only, as in many containers.

Importing this module does it, so it must come before anything that imports PyMC.
"""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path


def _needs_another_folder() -> bool:
    home = Path(os.path.expanduser("~"))
    is_configured = (
        "pytensor" in sys.modules
        or "compiledir" in os.environ.get("PYTENSOR_FLAGS", "")
        or os.path.exists(os.environ.get("PYTENSORRC", home / ".pytensorrc"))
    )
    usual = home / ".pytensor" if os.path.isdir(home / ".pytensor") else home
    return os.name == "posix" and not is_configured and not os.access(f"{usual}/", os.W_OK)


if _needs_another_folder():
    _folder = tempfile.mkdtemp(prefix="pytensor-")
    atexit.register(shutil.rmtree, _folder, ignore_errors=True)
    os.environ["PYTENSOR_FLAGS"] = (
        f"base_compiledir={_folder},{os.environ.get('PYTENSOR_FLAGS', '')}"
    )
