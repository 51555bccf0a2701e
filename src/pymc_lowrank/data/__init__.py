"""Users' tables in and out: the observed cells, their labels, scaling, limits and joins."""
