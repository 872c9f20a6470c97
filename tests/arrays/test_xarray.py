"""xarray's objects around Arrays, beside the same objects at home."""

import subprocess
import sys

import numpy as np
import pytest

import gradwire
from tests.arrays.compare import locally, sample

xr = pytest.importorskip("xarray", reason="needs requirements-dev.txt")

CALLS = """
*(getattr(d.rolling(time=4, center=True, min_periods=2), name)() for name in ("mean", "std", "median", "max", "argmin"))
d.rolling(time=3, y=2).sum(), d.rolling(time=3).count(), d.rolling(time=5).construct("w", stride=2).mean("w")
d.shift(time=2, y=-1), d.quantile([0.1, 0.5], "time", method="hazen"), d.quantile(0.3, skipna=False)
*(getattr(d.groupby("time.season"), name)() for name in ("mean", "median", "std", "count", "first"))
d.resample(time="2QS").last(), d.resample(time="2QS").quantile(0.3), d.groupby_bins("y", [0, 25, 50]).sum()
d.groupby("time.season") - d.groupby("time.season").mean(), d.groupby("kind").min()
d.coarsen(time=7, boundary="pad").max(), d.weighted(d.y).mean("y"), d.where(d.y > 15), d.fillna(0).cumsum("time")
d.diff("time"), d.roll(y=1), d.pad(y=2, mode="mean"), d.sel(time="2000-03"), xr.concat([d, d], "run"), np.any(d > 0)
d.idxmax("y"), d.isel(time=xr.DataArray([4, 0], dims="p"), y=xr.DataArray([0, 2], dims="p"))
d.isel(time=[3, -1, 3], y=[2, 0]), d.expand_dims(run=2)[1, [4, 2], [1]], d[[], [0, 1]], d[[5], [1]]
d.data[0] * d, d.data < d.variable + d, np.fmax(d.data[1], d), xr.ufuncs.deg2rad(d), xr.ufuncs.arctan2(d, d + 1)
""".strip().splitlines()
HAND_BUILT = """
import sys
import numpy as np
import gradwire

x = gradwire.connect(sys.argv[1]).put(np.zeros((2, 3)))
assert np.sum(x.__array_namespace__().abs(x)) == 0 and "xarray" not in sys.modules
import xarray

# As in a release whose private names differ.
del xarray.core.duck_array_ops._push, xarray.core.nputils.nanfirst
xarray.Variable(("t", "y"), x)[[0, 1], [0, 2]] = 7
assert x.tolist() == [[7, 0, 7], [7, 0, 7]]
"""


def field():
    values = sample((20, 3), np.float64)
    values[[0, 1, 7, 8, 9, 19], 1] = np.nan
    time = np.datetime64("2000-01-01", "s") + np.arange(20) * np.timedelta64(17, "D")
    coords = {"time": time, "y": [10.0, 20, 30], "kind": ("y", [1, 2, 1])}
    made = xr.DataArray(values, dims=("time", "y"), coords=coords, name="heat", attrs={"units": "K"})
    made.encoding["dtype"] = "int16"
    return made


def test_put_and_get_keep_labels_and_leave_their_arguments(remote, no_checkpoints):
    d = field()
    table = xr.Dataset({"heat": d, "site": ("y", ["a", "b", "c"]), "seen": ("time", d.time.data)}, attrs={"run": 1})
    local = [d, d.variable, d.stack(cell=("time", "y")), table, xr.DataTree.from_dict({"/": table, "/a/b": table})]
    moved = remote.put(local)
    heats = [*moved[:3], moved[3].heat, moved[4]["heat"], moved[4]["a/b/heat"]]
    # A value that is as it was put would be read from the client's own copy.
    for x in heats:
        x += 0
    remote.sync()
    before = remote.stats().round_trips
    found = remote.get(moved)
    assert remote.stats().round_trips == before + 1
    assert all(type(x.data) is gradwire.Array for x in heats)
    assert all(type(x.data) is np.ndarray for x in (moved[0].kind, moved[3].site, moved[3].seen))
    for ours, theirs in zip(found, local, strict=True):
        xr.testing.assert_identical(ours, theirs)
    for each in (local, found):
        for x in (each[0], each[1], each[3].heat, each[4]["a/b/heat"]):
            assert type(x.data) is np.ndarray and x.encoding == {"dtype": "int16"}
    later = remote.get_async(moved[0])
    moved[0] += 1
    xr.testing.assert_identical(later.result(), field())
    xr.testing.assert_identical(d, field())


@pytest.mark.parametrize("line", CALLS, ids=range(len(CALLS)))
def test_everyday_calls_stay_on_the_server(remote, no_checkpoints, line):
    function, moved = eval(f"lambda d: [{line}]"), remote.put(field())
    remote.sync()
    before = remote.stats()
    results = function(moved)
    assert remote.stats().bytes_received == before.bytes_received
    assert all(type(x.data) is gradwire.Array for x in results)
    with xr.set_options(use_bottleneck=False):
        for found, expected in zip(remote.get(results), locally(function, field()), strict=True):
            xr.testing.assert_allclose(found, expected, rtol=1e-12)
            assert (found.dtype, found.attrs, found.name) == (expected.dtype, expected.attrs, expected.name)


def test_writes_reach_the_cells_that_they_do_at_home(remote):
    local, moved = field(), remote.put(field())
    for d in (local, moved):
        d[{"time": [2, 5], "y": [0, 2]}] = 7
        d[xr.DataArray([3, 4], dims="p"), xr.DataArray([2, 0], dims="p")] = [8, 9]
        cell = d.isel(time=10, y=2)
        cell += 1
    xr.testing.assert_identical(remote.get(moved), local)


def test_an_array_may_be_wrapped_by_hand_and_xarray_imported_late(server):
    subprocess.run([sys.executable, "-c", HAND_BUILT, server.address], check=True, timeout=120)


def test_ops_and_transforms_find_the_array_within(remote, no_checkpoints):
    moved = remote.put(field()) * 2
    remote.sync()
    before = remote.stats()
    middles, means = remote.nanmedian(moved, 0), remote.fuse(lambda d: d.mean("time"))(moved)
    _, slopes = remote.value_and_grad(lambda x: np.nansum(x * x))(moved.fillna(0))
    assert remote.stats().bytes_received == before.bytes_received
    local = field() * 2
    xr.testing.assert_allclose(remote.get(means), local.mean("time"))
    np.testing.assert_allclose(remote.get(middles), local.median("time"))
    np.testing.assert_allclose(remote.get(slopes), 2 * local.fillna(0))
    with pytest.raises(gradwire.InvalidArgument, match=r"pass its \.data"):
        remote.capture(lambda d: d + 1)(moved)


def test_a_fit_around_gaps_reads_no_column(remote, no_checkpoints):
    # Columns with no values, too few, just enough, and more.
    local = field().where(np.arange(20)[:, None] < [0, 2, 3]).drop_vars(["time", "kind"])
    local = xr.concat([local, field().drop_vars(["time", "kind"])], "run")
    moved = remote.put(local)
    remote.sync()
    before = remote.stats().round_trips
    found = moved.polyfit("time", 2, full=True)
    assert remote.stats().round_trips <= before + 1
    xr.testing.assert_allclose(remote.get(found), locally(lambda d: d.polyfit("time", 2, full=True), local))


def test_gaps_are_filled_forwards_and_backwards_without_bottleneck(remote):
    moved, table = remote.put(field()), field().to_pandas()
    with xr.set_options(use_bottleneck=True):
        found = remote.get([moved.ffill("time").data, moved.bfill("time", limit=2).data])
    np.testing.assert_array_equal(found, [table.ffill(), table.bfill(limit=2)])
