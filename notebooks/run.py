"""Run the notebooks from top to bottom.

python notebooks/run.py                   all of them at a reduced size, changing no file
python notebooks/run.py --full tour       one of them at full size
python notebooks/run.py --full --write    and store the new outputs
"""

import argparse
import base64
import io
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from PIL import Image

FOLDER = Path(__file__).resolve().parent
# A warning is printed as "file:line: Category: text", and then that line of source.
WARNING = re.compile(r"^\S*[/\\].*?:\d+: (\w*Warning: )", re.MULTILINE)


def execute(path, full):
    """Run a notebook in an empty folder, with this interpreter."""
    notebook = nbformat.read(path, as_version=4)
    environment = {k: v for k, v in os.environ.items() if k not in ("MPLBACKEND", "LOWRANK_QUICK")}
    environment |= {} if full else {"LOWRANK_QUICK": "1"}
    client = NotebookClient(notebook, timeout=None, record_timing=False, coalesce_streams=True)
    client.km = client.create_kernel_manager()
    client.km.kernel_spec.argv[0] = sys.executable
    with tempfile.TemporaryDirectory() as folder:
        if os.name == "posix":  # Talk to the kernel through files, and open no port.
            client.km.transport, client.km.ip = "ipc", os.path.join(folder, "kernel")
        return client.execute(cwd=folder, env=environment, cleanup_kc=True)


def smaller(png):
    """Store a picture with a palette, which takes about a third of the space."""
    picture, out = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"), io.BytesIO()
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        out, "png", optimize=True
    )
    return base64.b64encode(out.getvalue()).decode()


def tidy(notebook):
    """Shrink the outputs, and take out what belongs to this machine."""
    notebook.metadata = {"kernelspec": notebook.metadata["kernelspec"]}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if "text" in output:
            output["text"] = WARNING.sub(r"\1", output["text"])
        if "image/png" in output.get("data", {}):
            output["data"]["image/png"] = smaller(output["data"]["image/png"])
    return notebook


def main():
    names = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--full", action="store_true", help="run at full size")
    parser.add_argument("--write", action="store_true", help="store the outputs; needs --full")
    arguments = parser.parse_args()
    if arguments.write and not arguments.full:
        parser.error("--write needs --full: the notebooks' text describes the full-size results")
    failed = []
    for name in arguments.names or names:
        path, start = FOLDER / f"{name}.ipynb", time.perf_counter()
        try:
            notebook = execute(path, arguments.full)
        except CellExecutionError as error:
            print(f"{name}: failed\n{error}", file=sys.stderr)
            failed.append(name)
            continue
        if arguments.write:
            nbformat.write(tidy(notebook), path)
        print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
