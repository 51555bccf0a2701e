"""Whether to believe a fit, in plain words."""

import math
import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_lowrank.diagnostics.invariant import frozen_by_mcem, invariants, leading
from pymc_lowrank.diagnostics.ranks import Rank, rank
from pymc_lowrank.diagnostics.source import as_posterior
from pymc_lowrank.results.posterior import Posterior

_LEAST_DRAWS = 8
# Each chain looks settled below the first R-hat, and together they are far apart above the second.
_SETTLED, _APART = 1.1, 1.5
_MIXTURE = (
    "A mixture's chains often keep different classes of rows however long they run. Predictions "
    "average over the chains: check them on held-out cells with `diagnostics.score`."
)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The convergence checks of a fit. Print it for the verdict.

    Attributes
    ----------
    converged : bool
        Whether every invariant meets the limits on R-hat and effective sample size.
    verdict : str
        What was found and what to change.
    max_rhat, min_ess : float
        The worst rank-normalised split R-hat and bulk effective sample size. They are infinity
        and 0 if the draws are too few to tell, or never move.
    rank : Rank
    table : DataFrame
        Columns mean, sd, ess_bulk and r_hat, with a line for each invariant.
    invariants : DataTree
        Their draws, for ArviZ.
    """

    converged: bool
    verdict: str
    max_rhat: float
    min_ess: float
    rank: Rank
    table: pd.DataFrame
    invariants: xr.DataTree

    def _brief(self) -> pd.DataFrame:
        """Put all the predicted cells on one line."""
        is_cell = self.table.index.str.startswith("prediction[")
        cells, brief = self.table[is_cell], self.table[~is_cell].copy()
        worst = [np.nan, np.nan, cells["ess_bulk"].min(), cells["r_hat"].max()]
        brief.loc[f"prediction (worst of {len(cells)})"] = worst
        formats = {"mean": "{:.5g}", "sd": "{:.2g}", "ess_bulk": "{:.0f}", "r_hat": "{:.3f}"}
        text = {name: brief[name].map(f.format, na_action="ignore") for name, f in formats.items()}
        return pd.DataFrame(text, dtype=object).fillna("")

    def __repr__(self) -> str:
        lines = [textwrap.fill(line, 88) for line in self.verdict.splitlines()]
        return "\n".join([*lines, "", self._brief().to_string()])

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(escape, self.verdict.splitlines()))
        return f"<p>{lines}</p>{self._brief().to_html()}"


def _flatten(draws: xr.Dataset) -> tuple[list[str], np.ndarray]:
    """Return a name for each scalar, and their draws as scalars x chains x draws."""
    names, arrays = [], []
    for name, variable in draws.items():
        variable = variable.transpose(..., "chain", "draw")
        axes = [variable[dim].values for dim in variable.dims[:-2]]
        for place in np.ndindex(variable.shape[:-2]):
            at = ", ".join(str(axis[i]) for axis, i in zip(axes, place, strict=True))
            names.append(f"{name}[{at}]" if place else str(name))
        arrays.append(variable.values.reshape(-1, *variable.shape[-2:]))
    return names, np.concatenate(arrays, dtype=np.float64)


def _rhat(values: np.ndarray) -> np.ndarray:
    from arviz_stats.base import array_stats

    if values.shape[1] == 1:  # ArviZ wants two chains, so compare the halves of this one.
        values = values[..., values.shape[2] % 2 :].reshape(len(values), 2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(array_stats.rhat(values), nan=np.inf, posinf=np.inf)


def _table(names: list[str], values: np.ndarray, mcem: bool) -> pd.DataFrame:
    from arviz_stats.base import array_stats

    table = pd.DataFrame({"mean": values.mean((1, 2)), "sd": values.std((1, 2))}, names)
    table[["ess_bulk", "r_hat"]] = 0.0, np.inf
    varies = np.ptp(values, axis=(1, 2)) > 0
    if values.shape[2] < _LEAST_DRAWS or not varies.any():
        return table
    if mcem and "log_likelihood" in names:
        # Under Monte Carlo EM the log-likelihood is shifted by the σ that each chain settled on.
        level = values[names.index("log_likelihood")]
        level -= level.mean(axis=1, keepdims=True)
    table.loc[varies, "ess_bulk"] = array_stats.ess(values[varies], method="bulk")
    table.loc[varies, "r_hat"] = _rhat(values[varies])
    # A probability can round to 1 in every draw, which is no sign of trouble.
    saturated = (np.ptp(values, axis=(1, 2)) == 0) & table.index.str.startswith("prediction[")
    table.loc[saturated, ["ess_bulk", "r_hat"]] = np.nan
    return table


def _advice(table: pd.DataFrame, values: np.ndarray, max_rhat: float, min_ess: float) -> str:
    """Tell a stuck chain from chains that disagree, and both from a run that is too short."""
    _, chains, draws = values.shape
    if draws < _LEAST_DRAWS:
        return f"The draws are too few to check ({draws} a chain). Ask for at least a hundred."
    still = (np.ptp(values, axis=2) == 0).mean(axis=0) > 0.5
    if still.any():
        return (
            f"Chain {still.argmax()} is stuck: its draws do not move. Sample again with another "
            "seed, and check any starting values and hand-written priors."
        )
    worst, rhat, ess = table["r_hat"].argmax(), table["r_hat"].max(), table["ess_bulk"].min()
    if chains > 1 and rhat > _APART and _rhat(values[worst][:, None]).max() < _SETTLED:
        return (
            "The chains have settled in different places, so more draws are unlikely to help. "
            "Raise tune, or try another seed or a smaller max_rank."
        )
    factor = max(2 * min_ess / max(ess, 1), (rhat - 1) / (max_rhat - 1), 2)
    longer = f"Run at least {min(math.ceil(factor), 20)} times as long: raise draws or sweeps"
    if rhat > _APART:
        return f"{longer}, and tune too, since the chains may still be drifting."
    longer += ", or call fit.extend()"
    cells = table[table.index.str.startswith("prediction[")]
    if cells["r_hat"].max() <= max_rhat and cells["ess_bulk"].min() >= min_ess:
        return f"The predicted cells pass, so predictions are likely to be sound. {longer}."
    return f"{longer}."


def _notes(posterior: Posterior, found: Rank, table: pd.DataFrame) -> list[str]:
    notes = [f"{found}."]
    if found.fills_truncation:
        notes[0] += " The data uses nearly all the components: raise max_rank."
    if posterior.chains == 1:
        notes.append("With one chain, R-hat compares only its parts. Run two for a fuller check.")
    if frozen := frozen_by_mcem(posterior):
        notes.append(f"Monte Carlo EM froze {', '.join(frozen)}, which the verdict leaves out.")
    if "log_likelihood" not in table.index:
        notes.append("Hand-written terms were not checked: pass `extra` or `var_names`.")
    stats: Any = posterior.idata.children.get("sample_stats", {})
    if "diverging" in stats and (count := int(stats["diverging"].sum())):
        notes.append(f"NUTS reported {count:,} divergences: raise target_accept.")
    return notes


def summary(fit: Any, *, max_rhat: float = 1.05, min_ess: float = 100, **kwargs: Any) -> Summary:
    """Check convergence on the `invariants`, and say what to change.

    Parameters
    ----------
    fit : Fit or DataTree
    max_rhat : float
        The largest R-hat that passes.
    min_ess : float
        The least bulk effective sample size that passes, over all chains.
    **kwargs
        For `invariants`.
    """
    if not (max_rhat > 1 and 0 <= min_ess < np.inf):
        raise ValueError(f"Need max_rhat > 1 and a min_ess >= 0, not {max_rhat} and {min_ess}.")
    posterior = as_posterior(fit)
    found = rank(posterior)
    components = kwargs.pop("components", None)
    components = leading(found.estimate) if components is None else components
    tree = invariants(posterior, components=components, **kwargs)
    names, values = _flatten(tree["posterior"].to_dataset())
    table = _table(names, values, bool(frozen_by_mcem(posterior)))
    rhat, ess = float(table["r_hat"].max()), float(table["ess_bulk"].min())
    faults = []
    if max_rhat < rhat < np.inf:
        faults.append(f"R-hat is {rhat:.3f} for {table['r_hat'].idxmax()} (limit {max_rhat:g})")
    if 0 < ess < min_ess:
        name = table["ess_bulk"].idxmin()
        faults.append(f"{name} has {int(ess)} effective draws ({min_ess:g} needed)")
    if converged := rhat <= max_rhat and ess >= min_ess:
        lines = [
            f"Converged: R-hat is at most {rhat:.3f}, with at least {ess:.0f} effective draws."
        ]
    else:
        head = f"Not converged: {', and '.join(faults)}." if faults else "Not converged."
        lines = [head, _advice(table, values, max_rhat, min_ess)]
        if "mixture" in posterior.description.sides.values() and ess < min_ess / 2:
            lines.append(_MIXTURE)
        if posterior.observations.is_constant:
            lines[1] = "All the observed values are equal, so more draws would not help."
    verdict = "\n".join(lines + _notes(posterior, found, table))
    return Summary(converged, verdict, rhat, ess, found, table, tree)
