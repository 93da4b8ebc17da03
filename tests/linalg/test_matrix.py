"""A `Matrix` gives what numpy gives, however it is cut into tiles and wherever those live."""

import contextlib
import os

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eofkit
from eofkit import EofkitError
from eofkit.linalg.matrix import PER_COLUMN, PER_MATRIX, PER_ROW, Per
from eofkit.linalg.sources import as_matrix, ingested, streamed
from tests.helpers.planted import draw

DTYPES = ["float32", "float64", "complex64", "complex128"]
# Two dimensions of samples and two of cells, and chunks that cut all four. Flattening such chunks
# permutes both the rows and the columns, which a Matrix must hide.
SHAPES = {"wide": (3, 4, 22, 50), "tall": (22, 50, 3, 4)}
CHUNKS = {"wide": (2, 3, 11, 30), "tall": (11, 30, 2, 3)}
HOMES = ["memory", "streamed", "ingested", "scratch"]
# A streamed Matrix is cut along both sides, and so has no Gram matrix.
CUT_ONE_WAY = ["memory", "ingested", "scratch"]

seeds, dtypes = st.integers(0, 999), st.sampled_from(DTYPES)
a_few = settings(max_examples=8)
each_shape = pytest.mark.parametrize("shape", SHAPES)
each_home = pytest.mark.parametrize("home", HOMES)


def cut_small(make, *arguments):
    """Tiles are large unless memory is short, and this keeps the arrays of the tests small."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eofkit.linalg.sources.panel_width", lambda *_, **__: 280)
        return make(*arguments)


def build(home, shape, dtype="float64", seed=0):
    """A Matrix of several tiles, and its values in double precision."""
    is_complex = np.dtype(dtype).kind == "c"
    source = draw(np.random.default_rng(seed), SHAPES[shape], is_complex).astype(dtype)
    source.flags.writeable = False
    values = source.reshape(np.prod(source.shape[:2]), -1).astype(np.result_type(dtype, float))
    array = source if home == "memory" else da.from_array(source, CHUNKS[shape])
    with eofkit.set_options(memory=source.nbytes if home == "scratch" else None):
        matrix = cut_small(streamed if home == "streamed" else ingested, [array], 2)
    assert len(matrix.tiles) >= 4
    assert (matrix.engine.scratch is not None) == (home == "scratch")
    assert (matrix.shape, matrix.dtype, matrix.nbytes) == (values.shape, dtype, source.nbytes)
    return matrix, values


def assert_close(found, expected, dtype="float64"):
    """Equal in shape, and to the precision of `dtype` as a share of the largest value."""
    assert found.shape == expected.shape
    tolerance = 200 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def weights_for(values, seed=0):
    weights = np.random.default_rng(seed).uniform(0.5, 3, values.shape[1])
    weights[1] = 0
    return weights


def squares_of(values):
    return (abs(values) ** 2).sum(0)


def shift_and_scale(tile, shifts, factors, out=None):
    return np.multiply(tile + shifts[:, None], factors, out=out)


class Counted:
    """Doubles tiles, and counts the values that it has seen."""

    def __init__(self):
        self.sizes = []

    def __call__(self, tile):
        self.sizes.append(tile.size)
        return 2 * tile

    @property
    def seen(self):
        return sum(self.sizes)


# Sources


@each_home
@each_shape
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_values_come_back_exactly_in_a_new_array(home, shape, dtype):
    matrix, values = build(home, shape, dtype)
    matrix.to_numpy()[:] = 0
    assert matrix.to_numpy().dtype == dtype
    np.testing.assert_array_equal(matrix.to_numpy(), values)


@pytest.mark.parametrize("shape", [(300, 2000), (2000, 300)])
def test_a_large_array_is_cut_along_its_long_side_without_a_copy(shape):
    values = np.zeros(shape, "float32")
    with eofkit.set_options(memory="1MB"):
        matrix = as_matrix(values)
    assert (len(matrix.rows) > 1, len(matrix.columns) > 1) == (shape[0] > 300, shape[1] > 300)
    values[:] = np.random.default_rng(0).random(shape)
    np.testing.assert_array_equal(matrix.to_numpy(), values)


@pytest.mark.parametrize("make", [streamed, ingested])
@pytest.mark.parametrize("lazy", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("n", [6, 700])
def test_several_arrays_stand_side_by_side_in_a_type_that_holds_them_all(make, lazy, n):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-99, 99, (n, 5, 7), "int16"), rng.random((9, n), "float32").T]
    expected = np.hstack([array.reshape(n, -1) for array in arrays])
    for i in lazy:
        arrays[i] = da.from_array(arrays[i], (n // (2 + i), 4, 4)[: arrays[i].ndim])
    found = cut_small(make, arrays, 1).to_numpy()
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("make", "memory", "before", "after"),
    [(streamed, None, 0, 2), (ingested, None, 1, 1), (ingested, "50kB", 1, 1)],
)
def test_a_stream_is_read_in_each_pass_and_what_is_ingested_only_once(make, memory, before, after):
    ones, read = da.ones((12, 1100), chunks=(5, 300)), Counted()
    with eofkit.set_options(memory=memory):
        matrix = make([ones.map_blocks(read, meta=np.empty((0, 0)))], 1)
    assert read.seen == before * ones.size
    matrix.column_squares()
    np.testing.assert_array_equal(matrix.to_numpy(), 2)
    assert read.seen == after * ones.size


@each_shape
def test_data_just_beyond_the_budget_are_split_between_memory_and_scratch(shape):
    values = np.random.default_rng(0).random((100, 1500) if shape == "wide" else (1500, 100))
    with eofkit.set_options(memory=values.nbytes):
        matrix = ingested([da.from_array(values, (70, 70))], 1)
    assert {tile.buffer is None for tile in matrix.tiles.values()} == {True, False}
    for same in (matrix, matrix.hold(consume=True)):
        np.testing.assert_array_equal(same.to_numpy(), values)


def test_to_numpy_is_refused_before_any_work_if_its_copies_exceed_the_budget():
    (matrix, values), double = build("memory", "wide"), Counted()
    with eofkit.set_options(memory=2 * values.nbytes):
        with pytest.raises(EofkitError, match="Sorting needs about 316.8 kB.*budget is 211.2 kB"):
            matrix.map(double).to_numpy("Sorting", copies=3)
        assert not double.seen
        np.testing.assert_array_equal(matrix.to_numpy("Sorting", copies=2), values)


@each_home
def test_closing_gives_back_scratch_and_may_be_repeated(home):
    matrix, values = build(home, "wide")
    derived = matrix.map(np.negative)
    matrix.close()
    matrix.close()
    gone = pytest.raises(ValueError, match="closed file")
    with gone if home == "scratch" else contextlib.nullcontext():
        np.testing.assert_array_equal(derived.to_numpy(), -values)


# Lazy steps


@each_home
@each_shape
@a_few
@given(dtype=dtypes, seed=seeds, writes=st.booleans(), weighted=st.booleans())
def test_map_cuts_its_arguments_to_each_tile(home, shape, dtype, seed, writes, weighted):
    matrix, values = build(home, shape, dtype, seed)
    shifts, factors = (np.random.default_rng(seed).random(n).astype(dtype) for n in values.shape)
    weights = weights_for(values, seed) if weighted else 1
    mapped = (matrix.scaled(weights) if weighted else matrix).map(
        shift_and_scale, by_row=[shifts], by_column=[factors], writes=writes
    )
    for same in (mapped, mapped.hold()):
        assert same.dtype == dtype
        assert_close(same.to_numpy(), shift_and_scale(values * weights, shifts, factors), dtype)
    np.testing.assert_array_equal(matrix.to_numpy(), values)


@each_home
def test_map_takes_arguments_of_several_dimensions_and_may_change_the_type(home):
    matrix, values = build(home, "wide", "float32")
    left, right = (draw(np.random.default_rng(0), (n, 3), True) for n in values.shape)
    mapped = matrix.map(
        lambda tile, a, b: tile - a @ b.T, by_row=[left], by_column=[right], dtype=complex
    )
    assert mapped.dtype == complex and mapped.nbytes == 4 * matrix.nbytes
    assert_close(mapped.to_numpy(), values - left @ right.T)


@pytest.mark.parametrize("writes", [False, True])
def test_only_a_function_that_writes_is_given_a_destination(writes):
    (matrix, values), destinations = build("memory", "wide"), []

    def negative(tile, out=None):
        destinations.append(out is not None)
        return np.negative(tile, out=out)

    np.testing.assert_array_equal(matrix.map(negative, writes=writes).hold().to_numpy(), -values)
    assert destinations == [writes] * len(matrix.tiles)


@each_home
def test_steps_wait_for_a_pass_and_are_repeated_in_each(home):
    (matrix, values), double = build(home, "tall"), Counted()
    lazy = matrix.map(double).scaled(np.ones(12)).select(np.arange(1100)[::-1]).astype("float32")
    assert not double.seen
    for passes in (1, 2):
        assert_close(lazy.to_numpy(), 2 * values[::-1], "float32")
        assert double.seen == passes * values.size


PICKS = {
    "everything": lambda rng, n: None,
    "a full mask": lambda rng, n: np.ones(n, bool),
    "a mask": lambda rng, n: rng.permutation(n) < 0.6 * n,
    "a range": lambda rng, n: np.arange(n // 3, n - 1),
    "one": lambda rng, n: rng.integers(n, size=1),
    "a few": lambda rng, n: rng.permutation(n)[:9],
    "a permutation": lambda rng, n: rng.permutation(n),
    "repeats": lambda rng, n: rng.integers(n, size=n + 5),
    # These begin and end as a range of their length does.
    "a range with a repeat": lambda rng, n: np.r_[0, 0, 2:n],
    "a range with a swap": lambda rng, n: np.r_[0, 2, 1, 3:n],
}


def picked(values, rows, columns):
    return values[... if rows is None else rows][:, ... if columns is None else columns]


@pytest.mark.parametrize("pick", PICKS)
@each_home
@each_shape
def test_select_takes_masks_and_positions_in_any_order_with_repeats(home, shape, pick):
    (matrix, values), rng = build(home, shape), np.random.default_rng(0)
    rows, columns = (PICKS[pick](rng, n) for n in values.shape)
    for where in ((rows, None), (None, columns), (rows, columns)):
        np.testing.assert_array_equal(matrix.select(*where).to_numpy(), picked(values, *where))


@each_home
@each_shape
@a_few
@given(dtype=dtypes, seed=seeds, picks=st.tuples(*[st.sampled_from(list(PICKS))] * 2))
def test_a_selection_keeps_its_weights_and_can_be_selected_from(home, shape, dtype, seed, picks):
    (matrix, values), rng = build(home, shape, dtype, seed), np.random.default_rng(seed)
    weights = weights_for(values, seed)
    where = [PICKS[pick](rng, n) for pick, n in zip(picks, values.shape, strict=True)]
    part, expected = matrix.hold().scaled(weights).select(*where), picked(values * weights, *where)
    assert_close(part.column_squares(), squares_of(expected), dtype)
    again = [rng.integers(n, size=7) for n in expected.shape]
    assert_close(part.select(*again).to_numpy(), picked(expected, *again), dtype)


def test_a_selection_computes_only_the_tiles_that_it_needs():
    (matrix, values), double = build("memory", "wide"), Counted()
    found = matrix.map(double).select(columns=np.array([3, 0])).to_numpy()
    np.testing.assert_array_equal(found, 2 * values[:, [3, 0]])
    assert len(double.sizes) == 1


@each_home
@pytest.mark.parametrize(("single", "double"), [DTYPES[:2], DTYPES[2:]])
def test_a_change_of_precision_keeps_the_values_and_the_weights(home, single, double):
    matrix, values = build(home, "wide", single)
    weights = weights_for(values)
    assert matrix.astype(single) is matrix
    wide = matrix.scaled(weights).in_double()
    assert wide.dtype == double and wide.in_double() is wide
    assert_close(wide.dot(values.T), values * weights @ values.T, double)
    for narrow in (wide.astype(single), wide.in_single()):
        assert narrow.dtype == single
        assert narrow.fold(lambda tile: np.array(tile.dtype == single), Per("matrix", np.minimum))
        assert_close(narrow.to_numpy(), values * weights, single)


@pytest.mark.parametrize("size", [1e-100, 1e100])
@each_shape
def test_in_single_keeps_values_beyond_the_range_of_float32(shape, size):
    matrix, values = build("memory", shape)
    narrow, values = matrix.map(lambda tile: tile * size).in_single(), values * size
    right = np.ones((values.shape[1], 1))
    assert_close(narrow.dot(right), values @ right, "float32")
    assert_close(narrow.column_squares(), squares_of(values), "float32")
    assert_close(narrow.gram(), gram_of(values, narrow.gram_side), "float32")


# Passes


def sums(tile, left, right):
    return tile @ right, tile.T @ left, left.T @ tile @ right


@each_home
@each_shape
@a_few
@given(dtype=dtypes, seed=seeds)
def test_fold_sums_by_row_by_column_and_over_all_in_double_precision(home, shape, dtype, seed):
    (matrix, values), rng = build(home, shape, dtype, seed), np.random.default_rng(seed)
    left, right = (rng.random((n, 2)).astype(dtype) for n in values.shape)
    weights = weights_for(values, seed)
    found = matrix.scaled(weights).fold(
        sums, [PER_ROW, PER_COLUMN, PER_MATRIX], by_row=[left], by_column=[right]
    )
    for one, expected in zip(found, sums(values * weights, left, right), strict=True):
        assert one.dtype == values.dtype
        assert_close(one, expected, dtype)


def extremes(tile):
    return tile.max(1), tile.min(0), tile.max(), (tile > 2).any(0), (tile > 0).sum(1)


@each_home
@each_shape
def test_fold_merges_each_output_in_its_own_way_and_keeps_counts_and_flags(home, shape):
    matrix, values = build(home, shape, "float32")
    outputs = [
        Per("row", np.maximum),
        Per("column", np.minimum),
        Per("matrix", np.maximum),
        Per("column", np.logical_or),
        PER_ROW,
    ]
    for found, expected in zip(matrix.fold(extremes, outputs), extremes(values), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@each_home
@each_shape
def test_a_tile_may_have_nothing_to_add(home, shape):
    matrix, values = build(home, shape)
    peak = values.max()

    def at_the_peak(tile):
        found = tile == peak
        return (found.sum(1), found.sum(0), found.sum(), None) if found.any() else (None,) * 4

    *counts, nothing = matrix.fold(at_the_peak, [PER_ROW, PER_COLUMN, PER_MATRIX, PER_ROW])
    assert nothing is None
    for found, expected in zip(counts, at_the_peak(values)[:3], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@each_home
def test_sums_over_float32_tiles_lose_nothing_and_leave_what_was_returned_unchanged(home):
    matrix, _ = build(home, "wide", "float32")
    large, one, count = np.full(1, 2**24, "float32"), np.ones(1), len(matrix.tiles)
    positions = [np.arange(n) for n in matrix.shape]

    def parts(tile, rows, columns):
        return large if rows[0] == columns[0] == 0 else one.astype("float32"), one

    found = matrix.fold(parts, [PER_MATRIX] * 2, by_row=positions[:1], by_column=positions[1:])
    np.testing.assert_array_equal(found, [[2**24 + count - 1], [count]])
    assert one == 1


@each_home
@each_shape
@a_few
@given(dtype=dtypes, seed=seeds, is_complex=st.booleans(), scalings=st.integers(0, 2))
def test_thin_products_and_squares_are_numpys(home, shape, dtype, seed, is_complex, scalings):
    (matrix, values), rng = build(home, shape, dtype, seed), np.random.default_rng(seed)
    for i in range(scalings):
        matrix, values = matrix.scaled(weights_for(values, i)), values * weights_for(values, i)
    left, right = (draw(rng, (n, 3), is_complex) for n in values.shape)
    assert_close(matrix.dot(right), values @ right, dtype)
    assert_close(matrix.tdot(left), values.T @ left, dtype)
    assert_close(matrix.column_squares(), squares_of(values), dtype)


@pytest.mark.parametrize("size", [0, 1e-60, 1e60])
def test_dot_takes_operands_beyond_the_range_of_float32(size):
    matrix, values = build("memory", "wide", "float32")
    assert_close(matrix.dot(size * values.T), size * values @ values.T, "float32")


def gram_of(values, side):
    return values.T @ values.conj() if side else values @ values.conj().T


@pytest.mark.parametrize("home", CUT_ONE_WAY)
@each_shape
@a_few
@given(dtype=dtypes, seed=seeds, size=st.sampled_from([None, 1, 1e-30, 1e30]), mix=st.booleans())
def test_the_gram_matrix_is_that_of_the_short_side(home, shape, dtype, seed, size, mix):
    (matrix, values), rng = build(home, shape, dtype, seed), np.random.default_rng(seed)
    if size is not None:
        weights = size * weights_for(values, seed)
        matrix, values = matrix.scaled(weights), values * weights
    if mix:
        where = [rng.permutation(n) for n in values.shape]
        matrix, values = matrix.select(*where), picked(values, *where)
    assert matrix.gram_side == (shape == "tall")
    gram, block = gram_of(values, shape == "tall"), draw(rng, (12, 3), values.dtype.kind == "c")
    assert_close(matrix.gram(), gram, dtype)
    assert_close(matrix.gram_product(block), gram @ block, dtype)


@pytest.mark.parametrize(("shape", "side"), [((4, 6), 0), ((5, 5), 0), ((6, 4), 1)])
def test_a_single_tile_has_the_smaller_gram_matrix(shape, side):
    values = draw(np.random.default_rng(0), shape, True)
    assert as_matrix(values).gram_side == side
    assert_close(as_matrix(values).gram(), gram_of(values, side))


def test_a_matrix_that_is_cut_both_ways_has_no_gram_matrix():
    matrix, _ = build("streamed", "wide")
    for call in (matrix.gram, lambda: matrix.gram_product(np.ones((12, 1)))):
        with pytest.raises(TypeError, match="cut along one side only"):
            call()


def running_peak(block):
    """For each column, something that needs all of its rows in their order."""
    return np.stack([block.cumsum(0).max(0), block[0]], axis=1)


@each_home
@each_shape
@pytest.mark.parametrize("memory", [None, "400kB"])
def test_by_whole_columns_shows_all_rows_in_order(home, shape, memory):
    matrix, values = build(home, shape)
    weights = weights_for(values)
    with eofkit.set_options(memory=memory):
        found = matrix.scaled(weights).by_whole_columns(running_peak)
    assert_close(found, running_peak(values * weights))


def test_by_whole_columns_works_in_slabs_on_more_than_the_budget():
    matrix, values = build("scratch", "tall")
    with eofkit.set_options(memory=values.nbytes // 2):
        assert_close(matrix.by_whole_columns(running_peak), running_peak(values))


@each_home
@each_shape
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_a_sketch_has_unit_columns_as_often_as_their_share_of_the_squares(home, shape, dtype):
    matrix, values = build(home, shape, dtype)
    chosen, counts = [2, 5, values.shape[1] - 1], [1, 6, 3]
    lengths, weights = np.sqrt(squares_of(values)), np.zeros(values.shape[1])
    weights[chosen] = np.sqrt(counts) / lengths[chosen]
    expected = (values / lengths)[:, np.repeat(chosen, counts)]
    assert_close(matrix.scaled(weights).sketch(10), expected, dtype)


# Holding


@pytest.mark.parametrize("home", ["memory", "ingested"])
@each_shape
@pytest.mark.parametrize("consume", [False, True])
def test_hold_computes_each_step_once_and_keeps_the_weights(home, shape, consume):
    (matrix, values), double = build(home, shape), Counted()
    weights = weights_for(values)
    held = matrix.map(double).scaled(weights).hold(consume=consume)
    assert double.seen == values.size
    assert_close(held.to_numpy(), 2 * values * weights)
    assert_close(held.column_squares(), squares_of(2 * values * weights))
    assert_close(held.map(np.square).column_squares(), squares_of((2 * values * weights) ** 2))
    assert double.seen == values.size


@each_home
@each_shape
@pytest.mark.parametrize("consume", [False, True])
def test_only_consuming_overwrites_and_only_memory_of_the_matrixs_own(home, shape, consume):
    matrix, values = build(home, shape)
    held = matrix.map(np.negative, writes=True).hold(consume=consume)
    np.testing.assert_array_equal(held.to_numpy(), -values)
    if not consume or home in ("memory", "streamed"):
        np.testing.assert_array_equal(matrix.to_numpy(), values)
    elif home == "ingested":
        np.testing.assert_array_equal(matrix.to_numpy(), -values)


@each_shape
@a_few
@given(seed=seeds, picks=st.tuples(*[st.sampled_from(["everything", "a mask", "a range"])] * 2))
def test_consuming_a_part_or_a_wider_type_keeps_the_values(shape, seed, picks):
    for dtype in ("float32", "float64"):
        (matrix, values), rng = build("ingested", shape, "float32", seed), np.random.default_rng(0)
        where = [PICKS[pick](rng, n) for pick, n in zip(picks, values.shape, strict=True)]
        third = matrix.select(*where).astype(dtype).map(lambda tile: tile / 3)
        assert_close(third.hold(consume=True).to_numpy(), picked(values, *where) / 3, dtype)


@each_shape
def test_hold_keeps_what_the_budget_allows_and_computes_the_rest_again(shape):
    (matrix, values), double = build("memory", shape), Counted()
    with eofkit.set_options(memory=values.nbytes):
        held = matrix.map(double).hold()
    np.testing.assert_array_equal(held.to_numpy(), 2 * values)
    assert 1.4 * values.size <= double.seen < 2 * values.size


@each_home
def test_a_held_matrix_knows_its_squares_without_a_pass(home):
    (matrix, values), double = build(home, "wide"), Counted()
    held = matrix.map(double).hold()
    assert_close(held.astype("complex128").column_squares(), squares_of(2 * values))
    assert double.seen == values.size


def process_of(tile):
    return np.array(os.getpid())


@each_shape
def test_on_a_cluster_the_workers_hold_the_tiles_and_give_the_same_answers(client, shape):
    rng = np.random.default_rng(0)
    source = draw(rng, SHAPES[shape], True)
    values = source.reshape(np.prod(source.shape[:2]), -1)
    matrix = ingested([da.from_array(source, CHUNKS[shape])], 2)
    assert len(matrix.tiles) > 1
    assert matrix.fold(process_of, Per("matrix", np.maximum)) in client.run(os.getpid).values()

    shifts, factors = (rng.random(n) for n in values.shape)
    rows, columns = (rng.permutation(n)[2:] for n in values.shape)
    weights = weights_for(values)
    mapped = matrix.map(shift_and_scale, by_row=[shifts], by_column=[factors], writes=True)
    held = mapped.scaled(weights).select(rows, columns).hold(consume=True)
    expected = picked(shift_and_scale(values, shifts, factors) * weights, rows, columns)
    left, right, block = (draw(rng, (n, 2), True) for n in (*expected.shape, 10))
    gram = gram_of(expected, shape == "tall")
    assert_close(held.to_numpy(), expected)
    assert_close(held.column_squares(), squares_of(expected))
    assert_close(held.dot(right), expected @ right)
    assert_close(held.tdot(left), expected.T @ left)
    assert_close(held.gram(), gram)
    assert_close(held.gram_product(block), gram @ block)
    held.close()


def test_select_reads_its_index_as_numpy_does():
    matrix, values = build("memory", "wide")
    rows = np.arange(len(values)) - 1
    np.testing.assert_array_equal(matrix.select(rows).to_numpy(), values[rows])
    with pytest.raises(IndexError):
        matrix.select(np.ones(len(values) + 1, bool))
