"""A fit in a few lines, as text and as HTML."""

from collections import Counter
from html import escape
from typing import Any

import pandas as pd

from pymc_lowrank.data.seasons import TIMES
from pymc_lowrank.models.side_priors import IN_TIME
from pymc_lowrank.results.posterior import Posterior

_MOST_COLUMNS = 20


def facts(posterior: Posterior, options: dict[str, Any], rank: int) -> tuple[str, dict[str, str]]:
    """Give a title, and the facts by name."""
    described, name, data = posterior.description, options.get("model"), posterior.observations
    families = Counter(own.family or "left out" for own in posterior.treatment.quantities)
    model = [name] * isinstance(name, str)
    model += [f"{count} {own}" if len(families) > 1 else own for own, count in families.items()]
    model += ["censored"] * described.is_censored + ["extra terms"] * described.has_extra_terms
    found = {"model": ", ".join(map(str, model))}
    constants, order = posterior.idata["constant_data"].to_dataset(), []
    for dim, words in zip(TIMES["both"], ("rows", "columns"), strict=True):
        is_used = described.sides[dim].endswith(IN_TIME) or f"{dim}_residual" in posterior
        if is_used and f"{dim}_lags" in constants:
            lags = ", ".join(map(str, constants[f"{dim}_lag"].values))
            order.append(f"{words} in time, with lags {lags}")
        order += [f"{words} on a graph"] * (f"{dim}_edges" in constants)
    found |= {"order": "; ".join(order)} if order else {}
    limit = "fixed" if described.has_fixed_rank else f"of at most {posterior.truncation}"
    found |= {"rank": f"{rank}, {limit}", "draws": f"{posterior.chains} x {posterior.draws:,}"}
    return (
        f"Fit of a {data.shape[0]:,} x {data.shape[1]:,} matrix to {len(data):,} observations",
        found,
    )


def as_text(title: str, found: dict[str, str]) -> str:
    """Lay the facts out for a terminal."""
    return "\n".join([title, *(f"  {name:<7}{value}" for name, value in found.items())])


def as_html(title: str, found: dict[str, str], columns: pd.DataFrame) -> str:
    """Lay the facts out for a notebook, with the first few `columns` folded away below them."""
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    lines = "".join(f"<tr>{cell('th', k)}{cell('td', escape(v))}</tr>" for k, v in found.items())
    table = columns.head(_MOST_COLUMNS).to_html(na_rep="", border=0)
    part = f"The first {_MOST_COLUMNS} columns" if len(columns) > _MOST_COLUMNS else "Columns"
    # These classes keep a notebook from typesetting a label that has dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b><table>{lines}</table>'
        f"<details><summary>{part}</summary>{table}</details></div>"
    )
