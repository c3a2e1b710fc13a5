"""Tables in and out, and pickles."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tf2hlo

MODELS = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
ROWS = {"id": ["a", "b", "c"], "age": [1.5, 2.0, 40.0], "kind": [2, 0, 1], "name": ["Al", "Zoë", ""]}
SCORED = {"id": ROWS["id"], "twice": [3, 4, 80], "pair": [[5, 6], [1, 2], [3, 4]], "length": [2, 4, 0]}
KINDS = [dict, pd.DataFrame, lambda rows: pd.DataFrame(rows).convert_dtypes(), pa.table, pa.record_batch]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def model():
    return tf2hlo.load(Path(__file__).with_name("rows.mlir"))


def identity(tmp_path, ty):
    (tmp_path / "m.mlir").write_text(
        f"func.func @main(%x: tensor<{ty}>) -> tensor<{ty}> {{\n  func.return %x : tensor<{ty}>\n}}"
    )
    return tf2hlo.load(tmp_path / "m.mlir")


def lists(table):
    if hasattr(table, "to_pydict"):
        return table.to_pydict()
    return {
        name: [None if cell is pd.NA else np.asarray(cell).tolist() for cell in table[name]] for name in table
    }


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_come_back_as_columns_beside_the_ids(model, kind):
    table = kind(ROWS)
    for size in (1, 2, 100):
        scored = model.score(table, keep="id", batch_size=size)
        assert type(scored) is type(table)
        assert list(lists(scored).items()) == list(SCORED.items())
    assert lists(table) == ROWS


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_takes_a_table(model, kind):
    assert model(kind({"age": ROWS["age"], "kind": ROWS["kind"]}), name=ROWS["name"])["twice"].tolist() == [
        [3],
        [4],
        [80],
    ]
    with pytest.raises(tf2hlo.Error, match="`age` is given twice"):
        model(kind(ROWS), age=[[1], [2], [3]])


def test_only_a_frame_may_have_columns_to_spare(model):
    assert model(pd.DataFrame(ROWS))["length"].tolist() == SCORED["length"]
    with pytest.raises(tf2hlo.Error, match="`id`"):
        model(ROWS)


@pytest.mark.filterwarnings("ignore")
def test_a_frame_that_fits_the_only_input_is_a_matrix(tmp_path):
    model = identity(tmp_path, "?x2xf64")
    assert model(pd.DataFrame({"arg0": [1.0], "y": [2.0]}))["result0"].tolist() == [[1, 2]]
    assert model(pd.DataFrame({"id": [7], "arg0": [[1.0, 2.0]]}))["result0"].tolist() == [[1, 2]]


@pytest.mark.parametrize("kind", KINDS)
def test_bad_rows_are_marked_and_the_others_scored(model, kind):
    rows = {"age": [1.0] * 7, "kind": [0, 3, 1, None, 2**40, 2, 2], "name": ["x"] * 5 + [None, "yz"]}
    scored = lists(model.score(kind(rows), errors="mark"))
    good = [row for row, reason in enumerate(scored["error"]) if reason == ""]
    assert good == [0, 2, 6]
    assert [scored["pair"][row] for row in good] == [[1, 2], [3, 4], [5, 6]]
    assert "3" in scored["error"][1] and "`kind`" in scored["error"][3]
    assert "int32 cannot hold" in scored["error"][4]
    assert scored["error"][5] == "`name` is missing a value"
    assert (scored["pair"][1], scored["length"][1]) == (([0, 0], 0) if kind is dict else (None, None))
    with pytest.raises(tf2hlo.Error, match="row 3: `kind`"):
        model.score(kind(rows))
    with pytest.raises(tf2hlo.CheckError):
        model.score(kind({name: cells[:2] for name, cells in rows.items()}))


def test_every_arrow_batch_has_the_same_schema(model, tmp_path):
    rows = pa.table({"age": [1.0, None], "kind": [0, 0], "name": ["", ""]})
    tokens = pa.table({"arg0": [[1, 2], None, [3]]})
    for scorer, table in ((model, rows), (identity(tmp_path, "?x?xi64"), tokens)):
        schemas = [
            scorer.score(part, errors="mark").schema for part in (table, table[:1], table[1:2], table[:0])
        ]
        assert schemas == schemas[:1] * 4


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pa.table])
def test_rows_may_differ_in_length(tmp_path, kind):
    for ty, cells in (("i32", [[1, 2], [3], [4, 5]]), ("!tf_type.string", [[b"a"], [b"b", b"c"], [b"d"]])):
        assert lists(identity(tmp_path, f"?x?x{ty}").score(kind({"arg0": cells}))) == {"result0": cells}
    scored = identity(tmp_path, "?x2xi32").score(kind({"arg0": [[1, 2], [3]]}), errors="mark")
    assert lists(scored)["error"] == ["", "a row of `arg0` has shape [1], expected [2]"]


def test_large_integers_stay_exact(tmp_path):
    model, large = identity(tmp_path, "?xi64"), 2**60 + 1
    for table in (
        pa.table({"arg0": [large, None]}),
        pd.DataFrame({"arg0": pd.array([large, None])}),
        {"arg0": [large, 0.5]},
    ):
        scored = lists(model.score(table, errors="mark"))
        assert scored["result0"][0] == large and scored["error"][1]
    with pytest.raises(tf2hlo.Error, match="too large to tell"):
        model.score(pd.DataFrame({"arg0": [float(large)]}))


def test_columns_may_be_renamed_or_joined(tmp_path):
    frame = pd.DataFrame({"b": [1, 2], "a": [0.5, 1.5]}, index=[10, 5])
    scored = identity(tmp_path, "?x2xf32").score(frame, inputs={"arg0": ["a", "b"]})
    assert lists(scored) == {"result0": [[0.5, 1], [1.5, 2]]} and list(scored.index) == [10, 5]
    assert lists(identity(tmp_path, "?xf32").score(frame, inputs={"arg0": "b"})) == {"result0": [1, 2]}


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"age": [1]}, {}, "no column `kind`; its columns are: age"),
        (ROWS | {"kind": [1]}, {}, "differ in length"),
        (ROWS | {"name": "Ann"}, {}, "`name` is a single value"),
        (ROWS | {"age": ["1", "2", "3"]}, {}, "row 0: `age` holds a value that is no number"),
        (ROWS | {"twice": [1, 2, 3]}, {"keep": "twice"}, "two columns `twice`"),
        (ROWS, {"inputs": {"years": "age"}}, "`inputs` has `years`"),
        (ROWS, {"errors": "ignore"}, "`errors` is 'ignore'"),
        (ROWS, {"batch_size": 0}, "`batch_size` is 0"),
        ([1, 2], {}, "not a list"),
    ],
)
def test_a_fault_of_the_table_is_named(model, table, options, message):
    with pytest.raises(tf2hlo.Error, match=message):
        model.score(table, **options)


def copy(value):
    return pickle.loads(pickle.dumps(value))


def test_a_pickle_needs_no_files(tmp_path):
    inputs, expected = (dict(np.load(MODELS / f"lookup/{name}.npz")) for name in ("inputs", "expected"))
    shutil.copytree(MODELS / "lookup/model", tmp_path / "all/3")
    (tmp_path / "all/3/assets/notes.txt").write_text("not for the workers")
    tf2hlo.compile(tmp_path / "all/3", tmp_path / "all/m.hlopkg", inputs=inputs)
    with pytest.warns(UserWarning, match="using version 3"):
        pickles = [pickle.dumps(tf2hlo.load(tmp_path / name)) for name in ("all", "all/m.hlopkg")]
    shutil.rmtree(tmp_path / "all")
    for pickled in pickles:
        assert b"not for the workers" not in pickled
        np.testing.assert_equal(copy(pickle.loads(pickled))(**inputs), expected)


def test_a_pickle_has_the_state_and_the_weights_beside_a_text(tmp_path):
    tf2hlo.compile(MODELS / "counter/model", tmp_path / "counter.mlir", emit="tf")
    for path in (MODELS / "counter/model", tmp_path / "counter.mlir"):
        model = tf2hlo.load(path)
        assert (
            copy(model)(amount=[1, 2])["total"].tolist() == model(amount=[1, 2])["total"].tolist() == [12, 24]
        )
        assert (
            copy(model)(amount=[1, 2])["total"].tolist() == model(amount=[1, 2])["total"].tolist() == [14, 28]
        )


def test_a_model_whose_files_changed_does_not_pickle(tmp_path):
    model = identity(tmp_path, "?xf32")
    identity(tmp_path, "?x2xf32")
    with pytest.raises(tf2hlo.Error, match="m.mlir has changed since it was loaded"):
        pickle.dumps(model)
    (tmp_path / "m.mlir").unlink()
    with pytest.raises(tf2hlo.Error, match="cannot be read again"):
        pickle.dumps(model)


def test_a_predictor_opens_its_model_once(model, tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("rows.mlir"), tmp_path))
    predictors = [copy(tf2hlo.Predictor(source, keep="id")) for source in (model, path)]
    assert [lists(predictor(ROWS)) for predictor in predictors] == [SCORED] * 2
    path.unlink()
    assert lists(predictors[1](ROWS)) == SCORED
    with pytest.raises(tf2hlo.Error, match="no option `kep`"):
        tf2hlo.Predictor(model, kep="id")
