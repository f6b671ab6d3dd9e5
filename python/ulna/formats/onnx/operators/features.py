"""The steps of scikit-learn's pipelines. Any strings have become indices."""

import functools
import itertools
import math
from typing import Literal

import numpy as np

from ulna import layers
from ulna.errors import require
from ulna.formats.onnx.operators import reduction
from ulna.formats.onnx.operators.scores import as_rows
from ulna.formats.onnx.scope import Scope
from ulna.formats.onnx.table import Floats, Ints, operator
from ulna.graph.nodes import Tensor
from ulna.tensor import Array, DataType

# Integer keys are looked up in a table that has at most this many entries for each. Others are compared one by one.
_SPARSEST_TABLE = 16


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(s: Scope, x: Tensor, indices: Tensor) -> Tensor:
    x = s.unsqueeze(x, 0) if x.rank == 1 else x
    return s.gather(x, s.reshape(indices, (indices.info.size,)), x.rank - 1)


@operator("ai.onnx.ml.Binarizer")
def binarizer(s: Scope, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    real = x if x.dtype.kind == "f" else s.cast(x, DataType.FLOAT64)
    return s.cast(s.compare(real, "greater", threshold), x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    s: Scope,
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    is_float = x.dtype.kind == "f"
    values = np.array(imputed_value_floats if is_float else imputed_value_int64s)
    require(len(values) in (1, x.shape[-1]), "expected one value to impute, or one for each feature")
    replaced = replaced_value_float if is_float else replaced_value_int64
    return s.select(s.unary("is_nan", x) if math.isnan(replaced) else s.compare(x, "equal", replaced), values, x)


@operator("ai.onnx.ml.Scaler")
def scaler(s: Scope, x: Tensor, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Tensor:
    real = x if x.dtype.kind == "f" else s.cast(x, DataType.FLOAT32)
    return s.cast(s.mul(s.sub(real, np.array(offset)), np.array(scale)), DataType.FLOAT32)


@operator("ai.onnx.ml.Normalizer")
def normalizer(s: Scope, x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    x, axes = s.cast(x, DataType.FLOAT32), (x.rank - 1,)
    size = s.reduce("max", x, axes) if norm == "MAX" else reduction.norm(s, x, 1 if norm == "L1" else 2, axes)
    return s.div(x, s.select(s.compare(size, "equal", 0), 1, size))


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(s: Scope, *inputs: Tensor, inputdimensions: Ints) -> Tensor:
    """Each input is cut or padded to its width."""
    require(len(inputs) == len(inputdimensions) and min(inputdimensions) >= 0, "expected a width for each input")

    def fitted(x: Tensor, width: int) -> Tensor:
        x = s.unsqueeze(x, 0) if x.rank == 1 else s.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
        x = s.slice(s.cast(x, DataType.FLOAT32), {1: range(min(width, x.shape[1]))})
        return s.pad(x, {1: (0, width - x.shape[1])})

    return s.concat([*map(fitted, inputs, inputdimensions)], 1)


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(s: Scope, x: Tensor, *, cats_int64s: Ints = (), zeros: bool = True) -> Tensor:
    """Without `zeros`, a value that is no category must fail, which it does as an index that is out of range."""
    require(cats_int64s, "expected categories")
    matches = s.compare(s.unsqueeze(s.cast(x, DataType.INT64), -1), "equal", np.array(cats_int64s))
    y = s.cast(matches, DataType.FLOAT32)
    if zeros:
        return y
    is_unknown = s.cast(s.sub(1, s.reduce("max", y, (x.rank,))), DataType.INT64)
    name = f"{s.builder.context}/refuse unknown categories"
    return s.mul(y, s.tried(s.layer(layers.Gather(0), s.constant([1], y.dtype), is_unknown, name=name)))


@operator("ai.onnx.ml.LabelEncoder", since=2)
def label_encoder(
    s: Scope,
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_tensor: Array | None = None,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_tensor: Array | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_tensor: Array | None = None,
) -> Tensor:
    """NaN is a key like any other. Of keys that are repeated, the last counts."""

    def given(tensor: Array | None, floats: Floats, ints: Ints) -> Array:
        return tensor.ravel() if tensor is not None else np.array(floats or ints, np.float32 if floats else np.int64)

    keys, values = given(keys_tensor, keys_floats, keys_int64s), given(values_tensor, values_floats, values_int64s)
    require(len(keys) == len(values) > 0 and keys.dtype == x.dtype, f"expected keys of {x.dtype}, each with a value")
    usual = default_float if values.dtype.kind == "f" else default_int64
    default = s.like(usual if default_tensor is None else default_tensor.reshape(()), table := s.constant(values))
    return s.gather(s.concat([s.reshape(default, (1,)), table], 0), _place_among(s, x, keys))


def _place_among(s: Scope, x: Tensor, keys: Array) -> Tensor:
    """That of the last key that equals each element, counted from 1, or else 0."""
    places = np.arange(1, len(keys) + 1, dtype=np.int32)
    if keys.dtype == np.int64 and (high := int(keys.max())) - (low := int(keys.min())) < _SPARSEST_TABLE * len(keys):
        table = np.zeros(high - low + 1, np.int32)
        np.maximum.at(table, keys - low, places)
        nearest = s.minimum(s.maximum(x, low), high)
        return s.select(s.compare(nearest, "equal", x), s.gather(s.constant(table), s.sub(nearest, low)), 0)
    x = s.unsqueeze(x, -1)
    matches = s.compare(x, "equal", keys)
    if np.isnan(keys).any():
        matches = s.binary(layers.BinaryOperation.OR, matches, s.both(s.unary("is_nan", x), np.isnan(keys)))
    return s.reduce("max", s.select(matches, s.constant(places), 0), (x.rank - 1,), False)


@operator("ai.onnx.ml.ZipMap")
def zip_map(s: Scope, x: Tensor, *, classlabels_int64s: Ints = (), classlabels_strings: tuple[str, ...] = ()) -> Tensor:
    """The rows stand for their maps."""
    rows, count = as_rows(s, x), len(classlabels_int64s) + len(classlabels_strings)
    require(rows.dtype == DataType.FLOAT32 and rows.shape[1] == count, f"expected float32 scores for {count} classes")
    return rows


@operator("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    s: Scope,
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Tensor:
    """The pool holds the n-grams of each length in turn, from the offsets in `ngram_counts`."""
    tokens = s.cast(as_rows(s, x), DataType.INT64)
    batch, length = tokens.shape
    found = []
    for n, (start, end) in enumerate(itertools.pairwise((*ngram_counts, len(pool_int64s))), 1):
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, n)
        counts = s.full((batch, len(grams)), 0, DataType.FLOAT32)
        widest = 1 if n == 1 else min(max_skip_count + 1, (length - 1) // (n - 1))
        for step in range(1, widest + 1) if min_gram_length <= n <= max_gram_length and grams.size else ():
            places = length - (n - 1) * step
            words = (s.unsqueeze(s.slice(tokens, {1: range(k * step, k * step + places)}), 2) for k in range(n))
            matches = functools.reduce(s.both, (s.compare(word, "equal", own) for word, own in zip(words, grams.T)))
            counts = s.add(counts, s.reduce("sum", s.cast(matches, counts.dtype), (1,), keep_dims=False))
        found.append(counts)
    require(found and ngram_indexes and min(ngram_indexes) >= 0, "expected n-grams, and an output index for each")
    counts, width = s.concat(found, 1), max(ngram_indexes) + 1
    targets = s.broadcast(s.constant(ngram_indexes), counts.shape)
    summing = layers.ScatterElements(1, layers.ScatterReduction.ADD)
    counts = s.minimum(counts, 1) if mode == "IDF" else counts
    counts = s.mul(counts, np.array(weights)) if weights and mode != "TF" else counts
    y = s.layer(summing, s.full((batch, width), 0, counts.dtype), targets, counts)
    return s.reshape(y, (*x.shape[:-1], width))
