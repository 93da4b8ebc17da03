"""One field, stored under any mix of conventions, gives the same modes or a refusal."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import event, given, settings
from hypothesis import strategies as st

import eofkit
from tests.helpers.records import end_stamped, seasonal

TRUE = (seasonal(96).round(2) - 270).where(lambda a: (a.lat < 50) | (a.lon > 70))


def as_text(data):
    stamps = data.time.dt.strftime("%Y-%m-%d_%H:%M:%S").values.astype("S19")
    return data.drop_vars("time").assign(Times=("time", stamps))


def as_digits(data, form, attrs):
    return data.assign_coords(
        time=("time", data.time.dt.strftime(form).values.astype(float), attrs)
    )


def as_forecast(data):
    start = data.time.values - np.timedelta64(6, "h")
    return data.assign_coords(
        time=("time", start, {"standard_name": "forecast_reference_time"}),
        valid_time=("time", data.time.values, {"standard_name": "time"}),
    )


def two_versions(data):
    late = xr.DataArray(np.arange(data.sizes["time"]) > 70, dims="time")
    versions = xr.concat([data.x.where(~late), data.x.where(late)], pd.Index([1, 5], name="expver"))
    return data.assign(x=versions)


TIMES = {
    "start": lambda d: d,
    "middle": lambda d: d.assign_coords(time=d.time + np.timedelta64(15, "D")),
    "last day": lambda d: d.assign_coords(time=d.indexes["time"] + pd.offsets.MonthEnd()),
    "end": lambda d: end_stamped(d.x),
    "CDO": lambda d: as_digits(d, "%Y%m%d.5", {"units": "day as %Y%m%d.%f"}),
    "digits": lambda d: as_digits(d, "%Y%m%d", {}),
    "text": as_text,
    "forecast": as_forecast,
    "expver": two_versions,
    "months since": lambda d: d.assign_coords(
        time=("time", np.arange(96), {"units": "months since jan 1980"})
    ),
}


def as_points(data, convert=np.asarray):
    points = data.stack(cell=("lat", "lon")).reset_index("cell")
    return points.assign_coords({k: ("cell", convert(points[k].values)) for k in ("lat", "lon")})


def as_gathered(data):
    points = as_points(data).drop_vars(["lat", "lon"]).rename(cell="land")
    land = "land", np.arange(96), {"compress": "lat lon"}
    return points.assign_coords(land=land, lat=data.lat, lon=data.lon)


def as_meshgrid(data):
    lon, lat = np.meshgrid(data.lon, data.lat)
    plain = data.drop_vars(["lat", "lon"]).rename(lat="y", lon="x_")
    return plain.assign_coords(nav_lat=(("y", "x_"), lat), nav_lon=(("y", "x_"), lon))


GRIDS = {
    "plain": lambda d: d,
    "flipped": lambda d: (
        d.assign_coords(lon=(d.lon + 180) % 360 - 180)
        .sortby(["lon"])
        .isel(lat=slice(None, None, -1))
    ),
    "transposed": lambda d: d.transpose("lon", ...),
    "points": as_points,
    "radians": lambda d: as_points(d, np.radians),
    "gathered": as_gathered,
    "meshgrid": as_meshgrid,
}
# What stands for land, and the attributes that say so.
VALUES = {
    "NaN": (np.nan, {}),
    "valid_range": (77.0, {"valid_range": np.array([-60.0, 60])}),
    "valid_min": (-70.0, {"valid_min": -60.0}),
    "flag_values": (61.0, {"flag_values": np.array([61.0, 62])}),
    "undeclared": (-1000.0, {}),
}
WAYS = {
    "eofkit": eofkit.open_dataset,
    "eofkit DataArray": lambda path: eofkit.open_dataset(path).x,
    "xarray": lambda path: xr.open_dataset(path, decode_times=False),
    "xarray DataArray": lambda path: xr.open_dataset(path, decode_times=False).x,
    "no trace of the file": lambda path: eofkit.open_dataset(path).x.load().drop_encoding(),
}
OPTIONS = [{"season": "DJF"}, {"anomaly": "monthly", "base": (1982, 1985)}]
OPTIONS += [{"season": "JJAS", "lat": (-40, 80), "lon": (-100, 100)}]


@settings(max_examples=150)
@given(
    *map(st.sampled_from, (list(TIMES), list(GRIDS), list(VALUES), list(WAYS), OPTIONS, [0, 11]))
)
def test_the_same_field_gives_the_same_modes_or_a_refusal(time, grid, value, way, options, start):
    flag, attrs = VALUES[value]
    stored = TIMES[time](TRUE.fillna(flag).to_dataset())
    stored.x.attrs = attrs
    with tempfile.TemporaryDirectory() as folder:
        GRIDS[grid](stored).to_netcdf(path := Path(folder) / "x.nc")
        try:
            modes = WAYS[way](path).isel(time=slice(start, None)).eof.fit(n_modes=3, **options)
        except eofkit.EofkitError:
            event("refused")
            lost_times = time == "text" and way == "xarray DataArray"
            lost_all = way == "no trace of the file" and (time == "end" or grid == "gathered")
            assert value == "undeclared" or lost_times or lost_all, "nothing was lost or hidden"
            return
    expected = TRUE[start:].eof.fit(n_modes=3, **options)
    np.testing.assert_allclose(modes.eigenvalues, expected.eigenvalues, rtol=1e-9)
    np.testing.assert_allclose(modes.pcs, expected.pcs, atol=1e-7)
