"""Cosine and sine transforms, which torch lacks, by SciPy."""

import torch
from torch import Tensor

from gradwire_server.backend import RealTransform
from gradwire_server.kernels.host_arrays import array_of


def real_transform(x: Tensor, dims: list[int], transform: RealTransform) -> Tensor:
    # The import would add a tenth of a second to the start of every server.
    import scipy.fft

    function = scipy.fft.dstn if transform.is_sine else scipy.fft.dctn
    options = {"norm": transform.norm, "orthogonalize": transform.is_orthogonal, "workers": torch.get_num_threads()}
    return torch.from_numpy(function(array_of(x), transform.type, axes=dims, **options))  # type: ignore[call-overload]
