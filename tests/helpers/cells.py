"""Small datasets on a given grid, and the areas that a fit gives their cells."""

import numpy as np
import xarray as xr

from eofkit.prepare.layout import lay_out
from eofkit.prepare.options import Options


def areas(data, **options):
    """Steradians in the shape of one map, and the rule that gave them."""
    layout = lay_out(data, Options(**options))
    (one,) = layout.space.fields
    return layout.areas.reshape(one.mask.shape), one.weighting


def dataset(dims, shape, coords=None, attrs=None, **others):
    values = np.random.default_rng(0).standard_normal((5, *shape))
    return xr.Dataset({"v": (("time", *dims), values, attrs), **others}, coords)


def regular(lat, lon):
    return dataset(("lat", "lon"), (len(lat), len(lon)), {"lat": lat, "lon": lon})
