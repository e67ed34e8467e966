"""Loading ONNX files: cbp's own, and graphs in the form that PyTorch and skl2onnx write."""

import contextlib
import io
import random
import re

import numpy as np
import pytest
from models import (
    ENCODING,
    make_all_models,
    make_ensemble,
    make_indicator_model,
    make_inputs,
    make_model,
    predict_outputs,
)
from numpy.testing import assert_allclose
from problems import ACTIVATIONS, LOSSES, get_seeds

import cbp

onnx = pytest.importorskip("onnx")

MODELS = {dtype: make_all_models(dtype) for dtype in ("float32", "float64")}
X = np.random.default_rng(0).normal(size=(30, 3)).astype("float32")
SHAPES = {"W": (3, 3), "V": (3, 3), "U": (3, 1), "b": (3,), "c": (1, 3), "d": (3,)}
CONSTANTS = {
    **{
        name: np.random.default_rng(seed).normal(size=shape).astype("float32")
        for seed, (name, shape) in enumerate(SHAPES.items())
    },
    **{"one": np.float32(1), "half": np.float32(0.5), "sqrt2": np.float32(2**0.5)},
    **{"twenty": np.float32(20), "variance": np.float32([1, 2, 3])},
    **{"flat": np.array([-1]), "column": np.array([-1, 1]), "matrix": np.array([-1, 3])},
    **{"classes": np.int32([7, 8, 9]), "pair": np.int32([4, 6]), "columns": np.array([0, 0, 2])},
}
LABEL = (
    "i = ArgMax<axis=1>(y) k = ai.onnx.ml.ArrayFeatureExtractor({}, i) "
    "r = Reshape(k, flat) label = Cast<to=7>(r)"
)
GRAPHS = {
    "torch_batch_norm": """f = Flatten<axis=1>(x) z = Gemm<transB=1, alpha=2.0, beta=0.5>(f, W, b)
        n = BatchNormalization(z, b, d, b, variance) a = LeakyRelu<alpha=0.01>(n)
        m = BatchNormalization<epsilon=0.1>(a, d, b, d, variance) y = Gemm(m, V)""",
    "torch_gelu": """f = Reshape(x, matrix) z = Gemm(f, W, b) q = Div(z, sqrt2) e = Erf(q)
        s = Add(e, one) m = Mul(z, s) a = Mul(m, half) T = Transpose(V) y = MatMul(a, T)""",
    "torch_softplus": """z = Gemm(x, W, b) s = Softplus(z) g = Greater(z, twenty)
        a = Where(g, z, s) h = Gemm(a, V, d) y = Gelu(h)""",
    "mean_of_probabilities": """z = Gemm(x, W) h = Gemm(x, V) p = Sigmoid(z) q = Sigmoid(h)
        s = Sum(p, q) y = Div(s, twenty)""",
    "encoding": """g = Gather<axis=1>(x, columns) s = Sub(g, b) m = Mul(s, d) l = Max(m, half)
        e = Min(l, variance) y = Gemm(e, W)""",
    "sklearn_regressor": """s = ai.onnx.ml.Scaler<offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, 1.0]>(x)
        f = Cast<to=1>(s) m = MatMul(f, W) z = Add(m, c) a = Relu(z) h = MatMul(a, U)
        y = Reshape(h, column)""",
    "sklearn_multiclass": """s = Sub(x, b) t = Div(s, variance) m = MatMul(t, W) z = Add(m, c)
        y = Softmax(z) """
    + LABEL.format("classes"),
    "sklearn_binary": "z = MatMul(x, U) p = Sigmoid(z) q = Sub(one, p) y = Concat<axis=1>(q, p) "
    + LABEL.format("pair"),
}


def make_graph(nodes):
    outputs = "float[n, m] y" + (", int64[n] label" if "label =" in nodes else "")
    proto = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 1, "custom": 1]> '
        f"graph (float[n, 3] x) => ({outputs}) {{ {nodes} }}"
    )
    used_domains = {node.domain for node in proto.graph.node}
    for opset in [opset for opset in proto.opset_import if opset.domain not in used_domains]:
        proto.opset_import.remove(opset)
    for name, values in CONSTANTS.items():
        if re.search(rf"\b{name}\b", nodes):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return proto


def load_graph(proto):
    return cbp.load(io.BytesIO(proto.SerializeToString()))


def run_onnxruntime(proto, rows):
    session = pytest.importorskip("onnxruntime").InferenceSession(
        proto.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, {proto.graph.input[0].name: rows})


def assert_matches_onnxruntime(model, proto, rows):
    expected, *labels = run_onnxruntime(proto, rows)
    assert_allclose(predict_outputs(model, rows), expected, rtol=1e-4, atol=1e-4)
    if labels:
        assert model.predict(rows).tolist() == labels[0].tolist()


def edit_export(directory, model_name, edits):
    """Export a model, and replace constants by name, and operators at each index of their type."""
    MODELS["float32"][model_name].export(path := directory / "model.onnx")
    proto = onnx.load(path)
    for tensor in proto.graph.initializer:
        key = "divisor" if tensor.name.startswith("constant") else tensor.name
        if key in edits:
            values = edits[key](onnx.numpy_helper.to_array(tensor))
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(values), tensor.name))
    for key, operator in edits.items():
        if isinstance(operator, str):
            old_operator, indices = key
            nodes = [node for node in proto.graph.node if node.op_type == old_operator]
            for index in indices:
                nodes[index].op_type = operator
    return proto


@pytest.mark.parametrize("name", GRAPHS)
def test_model_matches_onnxruntime(name):
    model = load_graph(proto := make_graph(GRAPHS[name]))
    assert model.dtype == "float32"
    assert_matches_onnxruntime(model, proto, X)


@pytest.mark.parametrize(
    ("model_name", "edits"),
    [
        ("ensemble_softmax", {"member2_weights1": np.negative, "encoding_low": lambda x: x - 1}),
        ("ensemble_softmax", {"divisor": lambda x: -2 * x}),
        ("ensemble_softmax", {"classes": lambda x: x + 5}),
        ("ensemble_softmax", {("Tanh", range(6)): "Relu"}),
        ("ensemble_softmax", {("Softmax", (0,)): "Sigmoid"}),
        ("ensemble_poisson", {("Exp", (0,)): "Identity"}),
        ("tanh", {("Tanh", (0,)): "Elu"}),
    ],
)
def test_edited_export_loads_as_edited(tmp_path, model_name, edits):
    original = MODELS["float32"][model_name]
    model = load_graph(proto := edit_export(tmp_path, model_name, edits))
    assert model.feature_names == original.feature_names
    assert_matches_onnxruntime(model, proto, X if model.x_mean is None else make_inputs(original))


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({("Tanh", (2,)): "Relu"}, "Sum .*members 1 and 2 differ in net"),
        ({("Tanh", (5,)): "Sin"}, "Sin "),
        ({("Sum", (0,)): "Max"}, "Max "),
        ({("Max", (0,)): "Add"}, "Add .*not such a Max"),
        ({"encoding_columns": np.flip}, "Gather .*non-decreasing"),
        ({"x_factor": np.negative}, "Mul .*before the encoding"),
        ({"divisor": np.zeros_like}, "Div .*not finite"),
    ],
)
def test_unsupported_edit_is_rejected_by_name(tmp_path, edits, message):
    with pytest.raises(ValueError, match=f"operator {message}"):
        load_graph(edit_export(tmp_path, "ensemble_softmax", edits))


@pytest.mark.parametrize("dtype", MODELS)
def test_every_exported_model_round_trips(tmp_path, dtype):
    members = {"member_count": 2, "encoding": ENCODING, "dtype": dtype}
    models = [
        *MODELS[dtype].values(),
        make_indicator_model(),
        *(make_ensemble([5, 2, 2], name, **members) for name in ACTIVATIONS),
        *(make_ensemble([5, 2], loss=loss, **members) for loss in LOSSES),
        make_ensemble([5, 1], loss="logistic", classes=["only"], **members),
    ]
    for model in models:
        model.export(path := tmp_path / "model.onnx")
        loaded, rows = cbp.load(path), make_inputs(model, 20)
        for name in ("net", "dtype", "multilabel", "feature_names", "target_name", "preparation"):
            assert getattr(loaded, name) == getattr(model, name)
        assert loaded.theta.tolist() == model.theta.tolist()
        assert repr(loaded.classes) == repr(model.classes)
        assert_allclose(predict_outputs(loaded, rows), predict_outputs(model, rows), rtol=1e-12)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(z)",
        "s = Squeeze(z, flat) m = Mul(s, twenty) y = Sigmoid(m)",
        "i = Constant<value_int=0>() y = Gather<axis=1>(z, i)",
        """s = Shape(z) i = Constant<value_ints=[0]>() e = Slice(s, i, i, i)
        t = Concat<axis=0>(e, flat) y = Reshape(z, t)""",
    ],
)
def test_single_output_may_be_a_vector(nodes):
    proto = make_graph(f"z = MatMul(x, U) {nodes}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    (expected,) = run_onnxruntime(proto, X)
    assert_allclose(predict_outputs(load_graph(proto), X)[:, -1], expected, atol=1e-5)


def test_zipmap_supplies_the_labels():
    zipmap = 'y = ai.onnx.ml.ZipMap<classlabels_strings=["u", "v", "w"]>(p)'
    model = load_graph(make_graph(f"z = MatMul(x, W) p = Softmax(z) {zipmap}"))
    assert model.classes.tolist() == ["u", "v", "w"]


def test_binarizer_makes_a_multilabel_classifier():
    label = "t = ai.onnx.ml.Binarizer<threshold=0.5>(y) label = Cast<to=7>(t)"
    model = load_graph(make_graph(f"z = MatMul(x, W) y = Sigmoid(z) {label}"))
    assert model.predict(X).tolist() == (X @ CONSTANTS["W"] > 0).tolist()


def test_header_supplies_the_labels_of_a_graph_without_a_label_output(tmp_path):
    proto = edit_export(tmp_path, "ensemble_binary", {})
    del proto.graph.output[1]
    assert load_graph(proto).classes.tolist() == ["n", "y"]


def test_names_load_without_the_header(tmp_path):
    model = make_model([2, 2], classes=["a", "b"], feature_names=["u", "v"], target_name="t")
    model.export(path := tmp_path / "model.onnx")
    proto = onnx.load(path)
    assert proto.metadata_props.pop().key == "cbp_header"
    loaded = load_graph(proto)
    assert (loaded.feature_names, loaded.target_name) == (("u", "v"), "t")
    assert loaded.classes.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = LeakyRelu<alpha=0.2>(z)", "LeakyRelu .*alpha=0.2"),
        ('y = Gelu<approximate="tanh">(z)', "Gelu .*tanh"),
        ("y = Add(x, z)", "Add .*skip connection"),
        ("s = Sigmoid(x) y = Mul(z, s)", "Mul "),
        ("s = Sum(x, z) y = Div(s, one)", "Sum .*skip connection"),
        ("s = Sum(z, z) m = Div(s, one) a = Relu(m) y = Gemm(a, W)", "Relu .*after the mean"),
        ("s = Sum(z, z) m = Div(s, one) t = Sum(m, m) y = Div(t, one)", "Sum "),
        ("y = Squeeze(z)", "Squeeze "),
        ("i = Constant<value_int=0>() y = Gather<axis=1>(z, i)", "Gather "),
        ("h = MatMul(z, U) s = Squeeze(h) y = Softmax(s)", "Softmax "),
        ("h = MatMul(z, U) s = Squeeze(h) t = Sum(s, h) y = Div(t, one)", "Squeeze "),
        ("y = Sub(one, z)", "Sub "),
        ("y = Add(z, U)", "Add .*shape"),
        ("y = Softmax<axis=0>(z)", "Softmax .*axis=0"),
        ("y = Gemm<transA=1>(z, W)", "Gemm .*transA=1"),
        ("y = Cast<to=10>(z)", "Cast "),
        ("y = custom.Relu(z)", "custom.Relu "),
        ("r = Reshape(z, column) y = Relu(r)", "Reshape "),
        ("y = Softmax(z) label = ArgMax<axis=1>(x)", "ArgMax "),
    ],
)
def test_unsupported_operator_is_rejected_by_name(nodes, message):
    with pytest.raises(ValueError, match=f"cannot load .*operator {message}"):
        load_graph(make_graph(f"z = Gemm(x, W, b) {nodes}"))


def test_external_data_must_be_in_the_model_directory(tmp_path):
    (directory := tmp_path / "model").mkdir()
    path, data_path = directory / "net.onnx", directory / "net.data"
    proto = make_graph("y = MatMul(x, W)")
    onnx.save(proto, path, save_as_external_data=True, location="net.data", size_threshold=0)
    assert_allclose(cbp.load(path).predict(X), X @ CONSTANTS["W"], atol=1e-5)
    with pytest.raises(ValueError, match="pass the model's path"):
        cbp.load(io.BytesIO(path.read_bytes()))
    outside_path = data_path.rename(tmp_path / "net.data")
    data_path.write_bytes(b"short")
    (directory / "link").symlink_to(outside_path)
    for location, message in [
        *((name, "outside") for name in ("../net.data", str(outside_path), "link")),
        ("net.data", "truncated"),
        ("absent", "missing"),
    ]:
        proto.graph.initializer[0].external_data[0].value = location
        path.write_bytes(proto.SerializeToString())
        with pytest.raises(ValueError, match=message):
            cbp.load(path)


def test_truncated_file_is_rejected(tmp_path):
    content, path = make_graph(GRAPHS["sklearn_binary"]).SerializeToString(), tmp_path / "a.onnx"
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"cannot load .*a\.onnx: it is truncated"):
            cbp.load(path)


def test_corrupt_file_loads_or_raises_value_error():
    originals = [make_graph(nodes).SerializeToString() for nodes in GRAPHS.values()]
    for seed in get_seeds(300):
        rng = random.Random(seed)
        content = bytearray(rng.choice(originals))
        content[rng.randrange(len(content))] = rng.randrange(rng.choice([16, 256]))
        with contextlib.suppress(ValueError):
            cbp.load(io.BytesIO(content))
