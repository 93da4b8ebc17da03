"""A saved result comes back whole."""

import dataclasses
import os

import numpy as np
import pytest
import xarray as xr

import eofkit
from eofkit import EofkitError
from tests.helpers.planted import field

MEMBERS = (
    "pcs scores eofs eigenvectors correlations eigenvalues variance_fraction total_variance areas"
)


def cases():
    array = field(120, dtype="float32").where(lambda a: a.lon > 0)
    series = array[:, 1, 1].reset_coords(drop=True)
    members = xr.concat([array, field(120, seed=1).where(array.lon > 0)], "member")
    yield array, {}
    yield array, {"anomaly": "monthly", "base": (1981, 1985), "detrend": 1, "lon": (-90, 90)}
    yield array, {"season": "DJF", "remove": [series, array[0], "global_mean"], "n_modes": 2}
    yield field(calendar="360_day", start="0001-01-01"), {"anomaly": "harmonic"}
    yield field(start="1500-01-01", unit="s", calendar="proleptic_gregorian", use_cftime=False), {}
    yield field() + 1j * field(seed=1), {}
    yield members.assign_coords(member=["r1", "r2"]), {"dim": ("member", "time")}
    yield xr.Dataset({"a": array, "b": array[:, 0].drop_vars("lat")}), {"var": ["a", "b"]}
    yield array.stack(point=("lat", "lon")), {}
    yield array.expand_dims(lead=np.array([1, 2], "timedelta64[D]")), {"dim": "time"}
    for units in ("days", "days since 2000-01-01", "(0 - 1)", 1, None, "°C {}"):
        odd = array.assign_attrs(units=units)
        yield odd.assign_coords(lat=odd.lat.assign_attrs(flag=True, note=None, nested={"a": 1})), {}


@pytest.mark.parametrize(("data", "options"), list(cases()))
def test_a_saved_result_loads_whole(tmp_path, data, options):
    modes = data.eof.fit(**options).flip(1).sel(mode=[2, 1])
    modes.save(tmp_path / "modes.nc")
    again = {"remove": options["remove"][0]} if "remove" in options else {}
    for loaded in (eofkit.load(tmp_path / "modes.nc"), eofkit.load(modes.to_dataset())):
        assert repr(loaded) == repr(modes)
        for name in MEMBERS.split():
            xr.testing.assert_equal(getattr(loaded, name), getattr(modes, name))
        assert loaded.eofs.attrs == modes.eofs.attrs and loaded.pcs.dtype == modes.pcs.dtype
        xr.testing.assert_allclose(
            loaded.project(data, **again), modes.project(data, **again), atol=1e-6
        )
        xr.testing.assert_equal(loaded.reconstruct(), modes.reconstruct())


def test_the_file_is_a_flat_dataset_for_other_tools(tmp_path):
    modes = field().eof.fit(detrend=1)
    modes.save(tmp_path / "modes.nc")
    flat = xr.load_dataset(tmp_path / "modes.nc")
    xr.testing.assert_identical(flat.eofs, modes.eofs)
    xr.testing.assert_identical(flat.pcs, modes.pcs)
    assert flat.eofkit_format_version == 2 and '"detrend": 1' in flat.eofkit_recipe


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, failure):
    def fail(self, path, **_):
        path.write_bytes(b"half")
        raise failure

    (tmp_path / "modes.nc").write_bytes(b"old")
    monkeypatch.setattr(xr.Dataset, "to_netcdf", fail)
    with pytest.raises((EofkitError, KeyboardInterrupt)):
        field().eof.fit().save(tmp_path / "modes.nc", overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_result_of_a_users_own_method_loads_once_its_class_is_defined():
    @dataclasses.dataclass(frozen=True)
    class Leading(eofkit.methods.Method):
        name = "leading"
        count: int = 1

        def fit(self, problem):
            return problem.leading(self.count)

    saved = field().eof.fit(method=Leading(2)).to_dataset()
    assert eofkit.load(saved).method == Leading(2)
    Leading.name = "renamed"
    with pytest.raises(eofkit.EofkitError, match="method='leading'.*import its class"):
        eofkit.load(saved)


def test_any_kind_of_path_loads(tmp_path):
    modes = field(60).eof.fit(n_modes=2)
    modes.save(tmp_path / "modes.nc")
    (entry,) = os.scandir(tmp_path)
    np.testing.assert_array_equal(eofkit.load(entry).pcs, modes.pcs)


def test_other_files_are_refused(tmp_path):
    saved = field().eof.fit().to_dataset()
    with pytest.raises(EofkitError, match="not a saved result"):
        eofkit.load(field().to_dataset())
    with pytest.raises(EofkitError, match="newer eofkit"):
        eofkit.load(saved.assign_attrs(eofkit_format_version=99))
    with pytest.raises(EofkitError, match="has been changed"):
        eofkit.load(saved.drop_vars("eofs"))
    with pytest.raises(EofkitError, match="Cannot read"):
        eofkit.load(tmp_path / "absent.nc")


def results():
    """One of each kind of array: with land, empty times, members, lags, pairs and places."""
    array = field(48, (4, 6)).where(lambda a: a.lon > 0)
    other = field(48, (3, 5), seed=1)
    series = array[:, 1, 1].reset_coords(drop=True)
    options = {"anomaly": "monthly", "detrend": 1, "base": (1981, 1982), "n_modes": 3}
    mesh = array.stack(cell=("lat", "lon")).reset_index("cell").drop_vars("time")
    both = xr.Dataset({"a": array, "b": field(48, (4, 6), seed=2)})
    return {
        "plain": (array.eof.fit(lon=(-130, 130), remove=series, **options), array, series),
        "rotated": (both.eof.fit(["a", "b"], n_modes=3).rotate(), both, None),
        "no coordinates": (mesh.eof.fit(n_modes=3), mesh, None),
        "kernel": (array.eof.fit(method="kernel", n_modes=3), array, None),
        "extended": (array.eof.fit(method="extended", n_modes=3), array, None),
        "hilbert": (array.eof.fit(method="hilbert", n_modes=3), array, None),
        "coupled": (array.eof.cca(other, n_modes=3, lag=1), array, None),
        "local": (
            both.isel(time=slice(3)).assign(c=both.a[:3] ** 2).eof.gwpca(neighbours=9),
            None,
            None,
        ),
    }


@pytest.fixture(scope="module")
def fitted():
    return results()


KINDS = ["plain", "rotated", "no coordinates", "kernel", "extended", "hilbert", "coupled", "local"]


def answers(result, data, series):
    if isinstance(result, eofkit.LocalModes):
        return [result.eigenvectors, result.scores, result.variance_fraction]
    if isinstance(result, eofkit.Coupled):
        fraction, maps = result.squared_covariance_fraction, result.heterogeneous()[1]
        return [result.predict(data), result.singular_values, fraction, maps]
    return [result.eofs, result.pcs, result.project(data, remove=series), result.reconstruct()]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_was_reordered_transposed_or_cut_to_fewer_modes_loads_rightly(
    fitted, tmp_path, kind
):
    (result, *given), rng = fitted[kind], np.random.default_rng(0)
    result.save(tmp_path / "modes.nc")
    saved = xr.load_dataset(tmp_path / "modes.nc")
    shuffled = saved.isel({dim: rng.permutation(size) for dim, size in saved.sizes.items()})
    shuffled = shuffled.transpose(*reversed(list(saved.dims)))
    for modes in ([1, 2, 3], [3, 1], 2):
        shuffled.sel(mode=modes).to_netcdf(tmp_path / "edited.nc")
        kept = sorted(np.atleast_1d(modes))
        if kind == "local":
            expected = [array.sel(mode=kept) for array in answers(result, *given)]
        else:
            expected = answers(result.sel(kept), *given)
        for source in (tmp_path / "edited.nc", shuffled.sel(mode=modes)):
            for found, right in zip(answers(eofkit.load(source), *given), expected, strict=True):
                xr.testing.assert_allclose(found, right, atol=1e-9)


@pytest.mark.parametrize("kind", ["plain", "coupled", "local"])
def test_a_change_to_any_one_value_is_refused_by_name(fitted, kind):
    saved = fitted[kind][0].to_dataset()
    for name, variable in saved.variables.items():
        values = variable.values.copy()
        at = np.flatnonzero(variable.notnull())[-1]
        values.flat[at] = values.flat[at] + 1 if values.dtype.kind not in "OU" else "z"
        edited = saved.assign({name: variable.to_base_variable().copy(data=values)})
        with pytest.raises(
            EofkitError, match=f"changed or damaged.*{name.removeprefix('fit_order_')}"
        ):
            eofkit.load(edited)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda s: s.isel(time=slice(40)), "time was cut"),
        (lambda s: s.sel(lat=slice(0, None)), "lat was cut"),
        (lambda s: s.isel(mode=[0, 0]), "mode was cut or relabelled"),
        (lambda s: s.assign_coords(lat=s.lat.copy(data=-s.lat.values)), "values of lat"),
        (lambda s: s.assign(eofs=-s.eofs, pcs=-s.pcs), "values of eofs"),
        (lambda s: s.assign(eofs=s.eofs.astype("f4")), "values of eofs"),
        (lambda s: s.assign(eofs=s.eofs.assign_attrs(units="mK")), "attribute units of eofs"),
        (lambda s: s.assign(eofs=s.eofs.mean("lon")), "eofs has the dimensions"),
        (lambda s: s.assign(mine=s.eofs), "mine was added"),
        (lambda s: s.drop_vars("fit_scale"), "it lacks fit_scale"),
        (lambda s: s.assign_attrs(eofkit_recipe="{}"), "attribute eofkit_recipe"),
        (lambda s: s.assign_attrs(eofkit_kind="coupled"), "attribute eofkit_kind"),
    ],
)
def test_any_other_edit_is_refused_by_name(fitted, edit, cause):
    with pytest.raises(EofkitError, match=f"has been changed.*{cause}"):
        eofkit.load(edit(fitted["plain"][0].to_dataset()))


@pytest.mark.parametrize(
    "value", ["", "two", "{", "[]", "null", -1, 1, 1.5, np.array([1, 2]), None]
)
@pytest.mark.parametrize("name", ["format_version", "kind", "state", "checksum", "recipe"])
def test_malformed_metadata_is_an_eofkit_error(fitted, name, value):
    saved = fitted["plain"][0].to_dataset()
    saved.attrs[f"eofkit_{name}"] = value
    saved.attrs = {key: item for key, item in saved.attrs.items() if item is not None}
    with pytest.raises(EofkitError):
        eofkit.load(saved)


def test_a_zeroed_block_anywhere_in_the_values_is_refused(tmp_path):
    modes = field(shape=(30, 60)).eof.fit(n_modes=2)
    modes.save(tmp_path / "modes.nc")
    content, saved = (tmp_path / "modes.nc").read_bytes(), modes.to_dataset()
    for name in ("eofs", "fit_coefficients", "fit_areas"):
        at = content.index(saved[name].values.tobytes()[:4096]) + 4096
        (tmp_path / f"{name}.nc").write_bytes(content[:at] + bytes(4096) + content[at + 4096 :])
        with pytest.raises(EofkitError, match=f"the values of {name} differ from their checksum"):
            eofkit.load(tmp_path / f"{name}.nc")


@pytest.mark.parametrize("kind", KINDS)
def test_every_variable_is_described_and_every_dimension_is_labelled(fitted, kind):
    saved = fitted[kind][0].to_dataset()
    assert saved.history
    for name, variable in saved.variables.items():
        assert {"long_name", "standard_name"} & variable.attrs.keys(), name
    if kind == "plain":
        assert saved.fit_coefficients.dims == ("fit_term", "lat", "lon")
        assert saved.fit_series.dims == ("time", "fit_regressor")
        assert set(saved.dims) <= set(saved.coords)


@pytest.mark.parametrize("select", [{}, {"lev": 0}])
def test_a_mesh_whose_dimension_is_called_cell_is_saved_with_its_vertices(shared, select):
    with eofkit.open_dataset(shared / "grids/icon_triangles_yyyymmdd.nc") as icon:
        icon = icon.isel(select).load()
    icon["t2m"] = icon.t2m.where(np.arange(icon.sizes["cell"]) % 5 > 0)
    modes = icon.eof.fit("t2m", n_modes=1, anomaly="mean")
    loaded = eofkit.load(modes.to_dataset())
    np.testing.assert_array_equal(loaded.eofs, modes.eofs)
    fitted, read = (own._fit.preparation.space.fields[0].vertices for own in (modes, loaded))
    assert fitted.shape == (2, 320, 3)
    np.testing.assert_array_equal(read, fitted)
