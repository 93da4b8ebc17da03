"""Reading deflated NetCDF-4 variables on all cores.

The netCDF library decompresses under one lock. Here h5py only lists where the chunks lie, and
each thread reads and inflates its own with libdeflate. Whatever is unusual about a variable's
storage sends it back to the netCDF library.
"""

from __future__ import annotations

import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from eofkit.grid.xarray_internals import hdf5_lock, read_through

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for its filters.
# Smaller chunks cost more in Python than libdeflate saves.
_SMALLEST_CHUNK = 2**13


class _Storage(NamedTuple):
    dtype: np.dtype
    shuffled: bool
    places: dict[tuple[int, ...], tuple[int, int]]  # The offset and size of each chunk, by corner.


def inflating(path: Path, name: str, raw: xr.Variable) -> xr.Variable:
    """The undecoded variable `raw`, with the same values, read by the fast route if it can be."""
    chunks = raw.encoding.get("chunksizes")
    if not raw.encoding.get("zlib") or not chunks or raw.dtype.kind not in "iuf":
        return raw
    if math.prod(chunks) * raw.dtype.itemsize < _SMALLEST_CHUNK or hdf5_lock() is None:
        return raw
    return read_through(raw, _Inflated(path, name, raw).read)


class _Inflated:
    """Reads the values of one deflated variable, chunk by chunk."""

    def __init__(self, path: Path, name: str, raw: xr.Variable) -> None:
        self.path, self.name, self.raw = path, name, raw
        self.shape, self.dtype = raw.shape, raw.dtype
        self.chunk_shape = tuple(raw.encoding["chunksizes"])
        self.storage = self._list_chunks()

    def _list_chunks(self) -> _Storage | None:
        import h5py

        chunks: list[Any] = []
        # Under conda, h5py and netCDF4 share one HDF5 library, which is not thread-safe.
        with hdf5_lock():
            try:
                with h5py.File(self.path, "r") as file:
                    stored = file[self.name]
                    creation = stored.id.get_create_plist()
                    filters = [creation.get_filter(i)[0] for i in range(creation.get_nfilters())]
                    usual = (
                        filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) and not file.userblock_size
                    )
                    if not usual or (stored.shape, stored.chunks) != (self.shape, self.chunk_shape):
                        return None
                    stored.id.chunk_iter(chunks.append)
                    dtype = stored.dtype
                    if not self._is_sound(chunks, stored):
                        return None
            except (OSError, KeyError, AttributeError, RuntimeError, ValueError):
                return None
        places = {c.chunk_offset: (c.byte_offset, c.size) for c in chunks if not c.filter_mask}
        return _Storage(dtype, _SHUFFLE in filters, places)

    def _is_sound(self, chunks: list[Any], stored: Any) -> bool:
        """Whether the listed positions are right.

        HDF5 lists wrong ones for its 1.10 format if the unlimited dimension is not the first. It
        finds a chunk by position in another way, so a sample is read both ways.
        """
        corners = np.array([chunk.chunk_offset for chunk in chunks], int).reshape(-1, self.raw.ndim)
        on_grid = ((corners % self.chunk_shape == 0) & (corners < self.shape)).all()
        if not on_grid or len(np.unique(corners, axis=0)) < len(chunks):
            return False
        sample = {1, len(chunks) // 3, len(chunks) // 2, len(chunks) - 2} & {*range(len(chunks))}
        with self.path.open("rb") as file:
            for chunk in (chunks[i] for i in sample):
                file.seek(chunk.byte_offset)
                if file.read(chunk.size) != stored.id.read_direct_chunk(chunk.chunk_offset)[1]:
                    return False
        return True

    def read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        wanted = [
            range(size)[k if isinstance(k, slice) else slice(k, k + 1 or None)]
            for k, size in zip(key, self.shape, strict=True)
        ]
        pieces = [list(_pieces(w, size)) for w, size in zip(wanted, self.chunk_shape, strict=True)]
        boxes = [tuple(zip(*box, strict=True)) for box in itertools.product(*pieces)]
        if self.storage is None or any(box[0] not in self.storage.places for box in boxes):
            return self.raw[key].values
        out = np.empty([len(positions) for positions in wanted], self.dtype)
        with self.path.open("rb") as file:
            for corner, within, into in boxes:
                offset, size = self.storage.places[corner]
                file.seek(offset)
                self._inflate(file.read(size), self.storage, within, out[into])
        return out[tuple(slice(None) if isinstance(k, slice) else 0 for k in key)]

    def _inflate(self, packed: bytes, storage: _Storage, within: tuple, out: np.ndarray) -> None:
        import deflate

        width = storage.dtype.itemsize
        try:
            data = deflate.zlib_decompress(packed, math.prod(self.chunk_shape) * width)
        except deflate.DeflateError as error:
            raise OSError(f"a chunk of {self.name} does not decompress") from error
        if not storage.shuffled:
            out[...] = np.frombuffer(data, storage.dtype).reshape(self.chunk_shape)[within]
            return
        # Shuffled chunks hold the first byte of every value, then the second, and so on.
        planes = np.frombuffer(data, np.uint8).reshape(width, *self.chunk_shape)
        octets = out[..., None].view(np.uint8)
        for i, plane in enumerate(planes if storage.dtype == out.dtype else planes[::-1]):
            octets[..., i] = plane[within]


def _pieces(wanted: range, size: int) -> Any:
    """Yield, for each chunk that an axis touches, its start, the part to take and its place."""
    done = 0
    while done < len(wanted):
        start = wanted[done] // size * size
        count = min(len(range(wanted[done], start + size, wanted.step)), len(wanted) - done)
        within = slice(wanted[done] - start, wanted[done + count - 1] - start + 1, wanted.step)
        yield start, within, slice(done, done + count)
        done += count
