"""The Tesseract that `tesseract-runtime serve` loads. Complex numbers cross as pairs of floats."""

import os
from typing import Any

import numpy as np
from pydantic import BaseModel
from tesseract_core.runtime import Array, Differentiable, Float32

from benchmarks.peers import adjoint

DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")


class InputSchema(BaseModel):
    x: Differentiable[Array[(None, None), Float32]]


class OutputSchema(BaseModel):
    spectrum: Differentiable[Array[(None, None), Float32]]


def apply(inputs: InputSchema) -> OutputSchema:
    return OutputSchema(spectrum=adjoint.forward(inputs.x, DEVICE).view(np.float32))


def vector_jacobian_product(
    inputs: InputSchema, vjp_inputs: set[str], vjp_outputs: set[str], cotangent_vector: dict[str, Any]
) -> dict[str, Any]:
    return {"x": adjoint.backward(np.asarray(cotangent_vector["spectrum"]).view(np.complex64), DEVICE)}
