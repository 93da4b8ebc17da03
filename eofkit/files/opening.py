"""`open_dataset`: one or many files as a lazy Dataset."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import xarray as xr

from eofkit.errors import EofkitError
from eofkit.files.joining import join
from eofkit.files.single import open_single
from eofkit.grid.borrowing import grid_variables, with_grid

PathLike = str | os.PathLike[str]

# Below this many bytes on disk, importing h5py takes longer than the netCDF library needs.
_WORTH_INFLATING = 2**24


def find_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """The files that these names and globs stand for, each once."""
    found: dict[Path, Path] = {}
    for name in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(name).expanduser()
        matches = (
            [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        )
        if not matches:
            raise EofkitError(f"There is no file {os.fspath(name)}. Check the name and the folder.")
        found |= {match.resolve(): match for match in matches}
    if not found:
        raise EofkitError("The list of files is empty. Check the pattern that made it.")
    return list(found.values())


def open_dataset(paths: PathLike | Sequence[PathLike], grid: PathLike | None = None) -> xr.Dataset:
    """Open data lazily, in dask chunks that follow the storage.

    Unlike xarray, this also decodes "months since", year 0 and dates written as digits or text,
    decompresses on all cores, and names the file when one of many is damaged.

    Parameters
    ----------
    paths : path, glob or list of them
        NetCDF files, GRIB files (with cfgrib) or Zarr stores. Several are joined along time, in
        time order, and by variable.
    grid : path, optional
        A second file, such as a model's mesh file, with the coordinates, cell areas, vertices and
        land mask that the data lack.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> heights = eofkit.open_dataset("data/z500_djf.nc")
    >>> heights.z.dims
    ('time', 'lat', 'lon')
    """
    found = find_paths(paths)
    inflate = sum(path.stat().st_size for path in found) >= _WORTH_INFLATING
    with ExitStack() as opened:
        files = {path: opened.enter_context(open_single(path, inflate=inflate)) for path in found}
        dataset = join(files)
        if grid is not None:
            dataset = _with_grid_file(dataset, grid)
        dataset.set_close(opened.pop_all().close)
    return dataset


def _with_grid_file(dataset: xr.Dataset, grid: PathLike) -> xr.Dataset:
    path, *more = find_paths(grid)
    if more:
        raise EofkitError(f"grid={str(grid)!r} matches {len(more) + 1} files. Name one of them.")
    with open_single(path, inflate=False) as mesh:
        variables = grid_variables(mesh)
    try:
        return with_grid(dataset, variables)
    except EofkitError as error:
        raise EofkitError(
            f"{path} is not the grid of these data: {error}. Name the file of the model's own grid."
        ) from None
