"""Draw the README's picture: python docs/images/completion.py

The photograph is scikit-image's cameraman, by Lav Varshney (CC0).
"""

import warnings
from pathlib import Path

import skimage
from PIL import Image

import pymc_lowrank as plr

image = skimage.transform.rescale(skimage.data.camera(), 1 / 2)
seen, _ = plr.Observations.from_matrix(image).split(0.5, random_seed=1)
# A picture needs only the predictions to have settled.
with warnings.catch_warnings(action="ignore", category=plr.ConvergenceWarning):
    fit = plr.complete(seen, max_rank=48, time="both", tune=200, draws=100, random_seed=1)

path = Path(__file__).with_suffix(".png")
plr.diagnostics.plot_completion(fit, max_size=256, cmap="gray").savefig(path, dpi=100)
Image.open(path).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(path, optimize=True)
