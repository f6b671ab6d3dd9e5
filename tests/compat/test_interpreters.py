"""Each program runs on the original and on Ulna, and must see the same."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRtInterpreter

import ulna.compat.onnxruntime
from harness import public_model
from tflite_writer import Graph, write
from ulna import Quantization, TensorInfo
from ulna.compat.tflite import Interpreter

X = np.array([[-1, 0.5, 2]], np.float32)


def tflite_model():
    graphs = Graph(), Graph()
    x = graphs[0].input("x", TensorInfo((1, 3)), open_shape=[-1, 3])
    doubled = graphs[0].add("ADD", x, x, name="doubled")
    y = graphs[0].add("QUANTIZE", doubled, name="y", output=TensorInfo((1, 3), "int8", Quantization(0.5, 3)))
    other = graphs[1].add("NEG", graphs[1].input("a", TensorInfo((1, 3))), name="b")
    return write(graphs[0].returning(y), graphs[1].returning(other), signatures={"main": 0, "negate": 1})


def raised(function, *arguments, **keywords):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        function(*arguments, **keywords)
    return next((kind for kind in (ValueError, RuntimeError) if caught.errisinstance(kind)), caught.typename)


def described(details):
    parameters = details["quantization_parameters"]
    facts = [details[key] for key in ("name", "index", "shape", "dtype", "quantization")]
    return repr([*facts, *(parameters[key] for key in ("scales", "zero_points", "quantized_dimension"))])


def set_and_get(make):
    interpreter = make(model_content=tflite_model(), num_threads=1)
    yield raised(interpreter.invoke)
    interpreter.allocate_tensors()
    yield [*map(described, interpreter.get_tensor_details())], interpreter.get_input_details()[0]["shape_signature"]
    interpreter.set_tensor(0, X)
    interpreter.invoke()
    yield interpreter.get_tensor(2)
    interpreter.tensor(0)()[0, 0] = 7
    interpreter.invoke()
    yield interpreter.tensor(2)().copy()
    yield raised(interpreter.set_tensor, 0, X.astype(np.float64)), raised(interpreter.set_tensor, 0, X[0])
    yield raised(interpreter.get_tensor, 99), raised(make, model_content=b"not a model"), raised(make, "missing.tflite")


def resize(make):
    interpreter = make(model_content=tflite_model(), experimental_preserve_all_tensors=True)
    yield raised(interpreter.resize_tensor_input, 0, [1, 4], strict=True)
    for shape in ([4, 3], [2, 6]):
        interpreter.resize_tensor_input(0, shape)
        interpreter.allocate_tensors()
        yield described(interpreter.get_output_details()[0])
        interpreter.set_tensor(0, np.arange(12, dtype=np.float32).reshape(shape))
        interpreter.invoke()
        yield interpreter.get_tensor(1), interpreter.get_tensor(2)


def signatures(make):
    interpreter = make(model_content=tflite_model())
    yield interpreter.get_signature_list(), raised(interpreter.get_signature_runner)
    for key in ("main", "negate"):
        runner = interpreter.get_signature_runner(key)
        yield described(runner.get_input_details()["input_0"]), described(runner.get_output_details()["output_0"])
        yield runner(input_0=X), runner(input_0=np.tile(X, (2, 2))), raised(runner, wrong=X)


def state(make):
    interpreter = make(str(public_model("small/tflm_mnist_lstm_fp32.tflite")))
    interpreter.allocate_tensors()
    results = []
    for resets in (False, False, True):
        if resets:
            interpreter.reset_all_variables()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.full((1, 28, 28), 0.1, np.float32))
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    yield [np.array_equal(results[0], later) for later in results], [int(y.argmax()) for y in results]


@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
@pytest.mark.parametrize("program", [set_and_get, resize, signatures, state])
def test_litert(program):
    assert repr([*program(Interpreter)]) == repr([*program(LiteRtInterpreter)])


def session_program(ort):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17], producer_name: "a test", producer_version: "2", model_version: 3,
         doc_string: "about", domain: "d", metadata_props: ["key": "value"]>
        main (float[batch, 3] x, int64 n) => (float[batch, 3] y, int64 m) { y = Relu(x)  m = Neg(n) }""")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    yield [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()], session.get_providers()
    yield ort.set_default_logger_severity(3), session.set_providers(["CPUExecutionProvider"])
    yield session.get_provider_options(), ort.__version__.split(".")[0]
    fields = "producer_name graph_name domain description graph_description version custom_metadata_map"
    yield [getattr(session.get_modelmeta(), field) for field in fields.split()]
    feed = {"x": np.tile(X, (2, 1)), "n": np.array(4)}
    for names in (None, ["m", "y"], ["m"]):
        yield [(y.dtype.name, y.tolist()) for y in session.run(names, feed, ort.RunOptions())]
    yield raised(session.run, None, {"x": X}), raised(session.run, ["missing"], feed)
    yield raised(session.run, None, feed | {"x": X.astype(np.float64)}), raised(session.run, None, feed | {"x": X.T})
    yield raised(ort.InferenceSession, "missing.onnx"), raised(ort.InferenceSession, b"not a model")


def test_onnxruntime():
    onnxruntime.disable_telemetry_events()
    assert repr([*session_program(ulna.compat.onnxruntime)]) == repr([*session_program(onnxruntime)])
