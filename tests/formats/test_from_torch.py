"""`Model.from_torch`, against PyTorch's own outputs."""

import importlib.util

import pytest
from models import predict_outputs
from numpy.testing import assert_allclose
from problems import get_python_output

from cbp import Model


@pytest.fixture
def torch():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    return importlib.import_module("torch")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize(
    ("last_layer", "loss"),
    [
        ("Identity", "squared_error"),
        ("Tanh", "squared_error"),
        ("Sigmoid", "logistic"),
        ("Softmax", "softmax"),
    ],
)
def test_model_matches_evaluation_mode(torch, dtype, tolerance, last_layer, loss):
    nn = torch.nn
    torch.manual_seed(0)
    shared = nn.Linear(5, 5)
    activations = (nn.Tanh, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.Softplus, nn.GELU, nn.SiLU)
    module = nn.Sequential(
        *(nn.Flatten(), nn.BatchNorm1d(6), nn.Linear(6, 5, bias=False), nn.BatchNorm1d(5)),
        nn.Sequential(nn.ReLU(), nn.BatchNorm1d(5, affine=False), nn.Dropout()),
        *(layer for activation in activations for layer in (shared, activation())),
        nn.Linear(5, 3),
        nn.Softmax(dim=1) if last_layer == "Softmax" else getattr(nn, last_layer)(),
    ).to(getattr(torch, dtype))
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -1, 1)
    X = 3 * torch.randn(20, 2, 3, dtype=getattr(torch, dtype)) + 1
    module(X)  # updates the running statistics
    model = Model.from_torch(module)
    assert (model.dtype, model.net.loss, module.training) == (dtype, loss, True)
    actual = predict_outputs(model, X.flatten(1).numpy())
    assert_allclose(actual, module.eval()(X).detach(), rtol=tolerance, atol=tolerance)


def test_unsupported_layer_is_rejected_by_name(torch):
    nn = torch.nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    hooked, patched = nn.ReLU(), nn.ReLU()
    hooked.register_forward_hook(lambda module, inputs, output: 2 * output)
    patched.forward = torch.abs
    for layer, message in [
        (nn.LeakyReLU(0.2), "negative_slope=0.2"),
        (nn.GELU("tanh"), "approximate='tanh'"),
        (nn.Softmax(dim=0), "dim=0"),
        (nn.Softmax(dim=1), "only as the output function"),
        (nn.LayerNorm(2), "not supported"),
        (nn.Flatten(), "only before"),
        (nn.BatchNorm1d(2, track_running_stats=False), "no running statistics"),
        (nn.Linear(2, 2).half(), "float16"),
        (nn.Linear(3, 2), "but 2 inputs"),
        (Residual(nn.Linear(2, 2)), "overrides Sequential.forward"),
        (patched, "overrides ReLU.forward"),
        (hooked, "hook"),
    ]:
        pattern = rf"layer 1 \({type(layer).__name__}\).*{message}"
        with pytest.raises((TypeError, ValueError), match=pattern):
            Model.from_torch(nn.Sequential(nn.Linear(2, 2), layer, nn.Linear(2, 1)))


def test_other_type_is_rejected():
    with pytest.raises(TypeError, match="Sequential, not dict"):
        Model.from_torch({})


def test_torch_is_not_imported():
    code = "import sys, cbp._model, cbp._formats._from_torch; print('torch' in sys.modules)"
    assert get_python_output(code).strip() == "False"
