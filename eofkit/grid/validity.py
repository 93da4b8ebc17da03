"""What a variable declares invalid, in the units of its decoded values."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from eofkit.grid.axes import attribute, coordinates
from eofkit.grid.origin import stored_encoding

# Encodings that would round or wrap values on writing.
PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value")
_DECLARATIONS = ("valid_range", "valid_min", "valid_max", "flag_values")
_UNPACKED = {"scale_factor": 1, "add_offset": 0}


@dataclasses.dataclass(frozen=True)
class Validity:
    """Values beyond `low` or `high` are invalid, and so are `marks`, each to within `slack`."""

    low: float = -math.inf
    high: float = math.inf
    marks: tuple[float, ...] = ()
    slack: float = 0.0
    # NetCDF's default fill, and the highest packed value. Data that reach both fill the type.
    default_fill: tuple[float, float] | None = None
    computed: bool = False  # Whether the values were computed from those that were declared.
    evidence: str = ""

    @property
    def declares(self) -> bool:
        """Whether any value at all is invalid."""
        return self.low > -math.inf or self.high < math.inf or bool(self.all_marks)

    @property
    def all_marks(self) -> tuple[float, ...]:
        """The `marks`, and netCDF's default fill if that applies."""
        return self.marks + (self.default_fill[:1] if self.default_fill else ())

    def marked(self, values: np.ndarray) -> np.ndarray:
        """A mask of the values that equal one of the marks."""
        found = np.zeros_like(values, bool)
        for mark in self.all_marks:
            margin = self._margin(mark)
            found = found | ((values >= mark - margin) & (values <= mark + margin))
        return found

    def limits(self) -> tuple[float, float]:
        """`low` and `high`, widened by what rounding does."""
        return self.low - self._margin(self.low), self.high + self._margin(self.high)

    def invalid(self, values: np.ndarray) -> np.ndarray:
        """A mask of the values that are marked or lie beyond the limits."""
        low, high = self.limits()
        return (values < low) | (values > high) | self.marked(values)

    def masked(self, values: np.ndarray) -> np.ndarray:
        """`values`, or a floating-point copy with NaN for the invalid ones."""
        if not self.declares:
            return values
        return np.where(self.invalid(values.real), np.float32("nan"), values)

    def _margin(self, value: float) -> float:
        return max(self.slack, 2e-7 * abs(value)) if math.isfinite(value) else 0.0


def declared(array: xr.DataArray) -> Validity:
    """The validity that a field states, also where arithmetic has lost its packing."""
    # Arithmetic keeps the attributes and the coordinates' encoding, but not the array's own.
    from_file = any("source" in coordinate.encoding for coordinate in coordinates(array).values())
    joined = array.size > math.prod(array.encoding.get("original_shape", array.shape))
    computed = (from_file and "source" not in array.encoding) or joined
    variable = array.variable
    in_integers = any(_numbers(array.attrs, key).dtype.kind in "iu" for key in _DECLARATIONS)
    if computed and in_integers and array.dtype.kind == "f":  # They may be in packed units.
        variable = variable.copy(deep=False)
        variable.encoding = stored_encoding(array)
    return dataclasses.replace(stated(variable), computed=computed)


def stated(variable: xr.Variable) -> Validity:
    """The validity that the attributes and the packing of a decoded variable state."""
    if variable.dtype.kind not in "iuf":
        return Validity()
    attrs, encoding = variable.attrs, variable.encoding
    scale, offset = (float(np.ravel(encoding.get(k, v))[0]) for k, v in _UNPACKED.items())
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    packed = stored.kind in "iu" and (scale, offset) != (1, 0)
    unsigned = attribute(variable, "_Unsigned").lower() == "true"

    def decoded(key: str) -> np.ndarray:
        """An attribute, unpacked. CF wants it packed, but many files give unpacked floats."""
        values = _numbers(attrs, key)
        if unsigned and values.dtype.kind == "i":
            values = values.astype(np.int64) % 256**stored.itemsize
        is_packed = packed and (values.dtype.kind in "iu" or key == "flag_values")
        return values.astype(float) * scale + offset if is_packed else values.astype(float)

    low, high = -math.inf, math.inf
    if len(both := decoded("valid_range")) == 2:
        low, high = both.min(), both.max()
    for key, is_low in (("valid_min", True), ("valid_max", False)):
        if len(limit := decoded(key)) == 1:
            reversed_ = packed and scale < 0 and _numbers(attrs, key).dtype.kind in "iu"
            low, high = (limit[0], high) if is_low != reversed_ else (low, limit[0])
    marks = () if "flag_masks" in attrs else tuple(decoded("flag_values").tolist())
    evidence = [key for key in _DECLARATIONS if len(_numbers(attrs, key))]
    default = None
    if packed and stored.itemsize > 1 and encoding.get("_FillValue") is None and not unsigned:
        ends = np.iinfo(stored)
        fill, other = (ends.max, 0) if stored.kind == "u" else (ends.min + 1, ends.max)
        default = fill * scale + offset, other * scale + offset
        evidence.append("netCDF's default fill")
    slack = abs(scale) / 2 if packed else 0.0
    return Validity(float(low), float(high), marks, slack, default, evidence=", ".join(evidence))


def unpacked(variable: xr.Variable, low: float, high: float) -> xr.Variable:
    """`variable` with these limits in its own units, and no flags, for when it is unpacked."""
    variable = variable.copy(deep=False)
    limits: dict[str, Any] = {"valid_min": low, "valid_max": high}
    if "valid_range" in variable.attrs:
        limits = {"valid_range": np.array([low, high])}
    attrs = {k: v for k, v in variable.attrs.items() if k not in (*_DECLARATIONS, "flag_meanings")}
    dtype = np.result_type(variable.dtype, np.float32)
    variable.attrs = attrs | {k: dtype.type(v) for k, v in limits.items() if np.isfinite(v).all()}
    return variable


def _numbers(attrs: Mapping[Any, Any], key: str) -> np.ndarray:
    value = attrs.get(key, ())
    try:
        values = np.ravel(value.replace(",", " ").split() if isinstance(value, str) else value)
        return values if values.dtype.kind in "iuf" else values.astype(float)
    except (ValueError, TypeError):
        return np.empty(0)
