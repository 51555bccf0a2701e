"""Time `complete()` on a 200 x 150 table in a new process, import included.

The first run has empty Numba and PyTensor caches, as after installing. The others reuse them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

FIT = """
import sys
import pymc_lowrank as plr
seed = int(sys.argv[1])
fit = plr.complete(plr.synthetic.low_rank(200, 150, 5, random_seed=seed).matrix, random_seed=seed)
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warm-runs", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        for run in range(1 + parser.parse_args().warm_runs):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", FIT, str(run)], env=os.environ | caches, check=True
            )
            print(f"{'warm' if run else 'cold'}: {time.perf_counter() - start:.1f} s", flush=True)
