"""The ai.onnx.ml operators, and those on text. Each works on rows, or on single elements."""

from __future__ import annotations

from collections.abc import Iterator

from ..dims import Dim, product
from ..graph import Info, Tensor, dtypes
from .call import Op
from .elementwise import first_input_lanes
from .lanes import Lane, along, lane_rule
from .properties import describe_op
from .registry import shape_rule
from .slicing import require_indices


def _ml(names: str) -> list[str]:
    return [f"ai.onnx.ml.{name}" for name in names.split()]


def _rows(op: Op, x: Info) -> Dim:
    """A vector is one row."""
    return op.fresh() if x.shape is None else 1 if x.rank < 2 else x.dims[0]


def _labels(op: Op, *names: str) -> tuple[int, int]:
    """The type and the number of the entries in whichever of these list attributes is set."""
    for name in names:
        if values := op.attr(name):
            if isinstance(values, Tensor):
                return values.dtype, values.size
            return {str: dtypes.STRING, int: dtypes.INT64, float: dtypes.FLOAT}[type(values[0])], len(values)
    return dtypes.UNDEFINED, 0


describe_op(*_ml("Binarizer"), traits="elementwise compares", attributes={"threshold": "limit"})
describe_op(*_ml("Imputer Scaler"))
describe_op(*_ml("Normalizer"), traits="normalizes")


@shape_rule(*_ml("Binarizer Imputer Normalizer Scaler"))
def rescale(op: Op, x: Info) -> Info:
    _, count = _labels(op, "scale", "offset")
    if count > 1 and x.shape:
        op.equal(x.dims[-1], count, "one scale for each feature")
    return Info(dtypes.FLOAT if op.node.op_type in ("Normalizer", "Scaler") else x.dtype, x.shape)


describe_op(*_ml("CategoryMapper LabelEncoder"), traits="elementwise")


@shape_rule(*_ml("CategoryMapper LabelEncoder"))
def recode(op: Op, x: Info) -> Info:
    dtype, _ = _labels(op, "values_strings", "values_int64s", "values_floats", "values_tensor")
    opposite = x.dtype and (dtypes.INT64 if x.dtype == dtypes.STRING else dtypes.STRING)
    return Info(dtype or opposite, x.shape)


describe_op(*_ml("OneHotEncoder"))


@shape_rule(*_ml("OneHotEncoder"))
def one_hot_encoder(op: Op, x: Info) -> Info:
    _, count = _labels(op, "cats_int64s", "cats_strings")
    return Info(dtypes.FLOAT, None if x.shape is None else (*x.shape, count))


describe_op(*_ml("ArrayFeatureExtractor"), traits="gathers", inputs="table index")


@shape_rule(*_ml("ArrayFeatureExtractor"), same_type=True)
def extract_features(op: Op, x: Info, indices: Info) -> Info:
    require_indices(op, indices, x.dims[-1])
    return x.with_shape(*x.dims[:-1] or (1,), product(indices.dims))


describe_op(*_ml("FeatureVectorizer"), inputs="data...")
describe_op(*_ml("DictVectorizer CastMap ZipMap"))


@shape_rule(*_ml("FeatureVectorizer"))
def vectorize_features(op: Op, *inputs: Info) -> Info:
    rows = _rows(op, inputs[0])
    for x in inputs[1:]:
        rows = op.equal(rows, _rows(op, x), "equal numbers of rows")
    return Info(dtypes.FLOAT, (rows, sum(op.ints("inputdimensions"))))


@shape_rule(*_ml("DictVectorizer"))
def vectorize_map(op: Op, _: Info) -> Info:
    return Info(dtypes.UNDEFINED, (1, _labels(op, "string_vocabulary", "int64_vocabulary")[1]))


@shape_rule(*_ml("CastMap"))
def cast_map(op: Op, _: Info) -> Info:
    dtype = {"TO_FLOAT": dtypes.FLOAT, "TO_STRING": dtypes.STRING, "TO_INT64": dtypes.INT64}
    count = op.integer("max_map", 1) if op.attr("map_form") == "SPARSE" else op.fresh()
    return Info(dtype[op.attr("cast_to", "TO_FLOAT")], (1, count))


@shape_rule(*_ml("ZipMap"))
def zip_map(op: Op, _: Info) -> Info:
    return Info(container="other")


@lane_rule(*_ml("ZipMap"))
def zip_map_lanes(op: Op, x: Info) -> Iterator[Lane]:
    if x.rank == 2:
        yield along(op, {0: 0})


_CLASSIFIERS = _ml("LinearClassifier SVMClassifier TreeEnsembleClassifier")
_REGRESSORS = _ml("LinearRegressor SVMRegressor TreeEnsembleRegressor TreeEnsemble")


describe_op(*_CLASSIFIERS, *_REGRESSORS)


@shape_rule(*_CLASSIFIERS)
def classify(op: Op, x: Info) -> list[Info]:
    dtype, classes = _labels(op, "classlabels_strings", "classlabels_ints", "classlabels_int64s")
    if op.node.op_type == "LinearClassifier":
        scored = len(op.attr("intercepts", ())) or classes
        classes = 2 if scored == 1 and classes == 2 else scored
    elif op.attr("vectors_per_class") and not op.attr("prob_a") and classes > 2:
        classes = classes * (classes - 1) // 2  # one score for each pair
    rows = _rows(op, x)
    return [Info(dtype, (rows,)), Info(dtypes.FLOAT, (rows, classes))]


@shape_rule(*_REGRESSORS)
def regress(op: Op, x: Info) -> Info:
    targets = op.integer("targets" if op.has("targets") else "n_targets", 1)
    return Info(x.dtype if op.node.op_type == "TreeEnsemble" else dtypes.FLOAT, (_rows(op, x), targets))


@lane_rule(
    *_CLASSIFIERS, *_REGRESSORS, *_ml("Imputer Normalizer Scaler ArrayFeatureExtractor"), "TfIdfVectorizer"
)
def row_lanes(op: Op, x: Info, *_: Info) -> Iterator[Lane]:
    if x.rank > 1:
        yield along(op, {0: 0})


@lane_rule(*_ml("FeatureVectorizer"))
def all_row_lanes(op: Op, *inputs: Info) -> Iterator[Lane]:
    if all(x.rank > 1 for x in inputs):
        yield Lane((0,) * len(inputs), (0,))


lane_rule(*_ml("Binarizer CategoryMapper LabelEncoder OneHotEncoder"), "RegexFullMatch")(first_input_lanes)


describe_op("RegexFullMatch", traits="elementwise")
describe_op("StringSplit", "StringNormalizer", "ImageDecoder", traits="sized_by_values")
describe_op("TfIdfVectorizer")


@shape_rule("RegexFullMatch")
def matches(op: Op, x: Info) -> Info:
    return Info(dtypes.BOOL, x.shape)


@shape_rule("StringSplit")
def split_strings(op: Op, x: Info) -> list[Info]:
    return [Info(x.dtype, None if x.shape is None else (*x.shape, op.fresh())), Info(dtypes.INT64, x.shape)]


@shape_rule("StringNormalizer", same_type=True)
def normalize_strings(op: Op, x: Info) -> Info:
    return x.with_shape(*x.dims[:-1], op.fresh() if op.attr("stopwords") else x.dims[-1])


@shape_rule("TfIdfVectorizer")
def count_ngrams(op: Op, x: Info) -> Info:
    shape = None if x.shape is None else (*x.shape[:-1], max(op.ints("ngram_indexes")) + 1)
    return Info(dtypes.FLOAT, shape)


@shape_rule("ImageDecoder")
def decode_image(op: Op, _: Info) -> Info:
    return Info(dtypes.UINT8, (*op.unknown_shape(2), 1 if op.attr("pixel_format") == "Grayscale" else 3))
