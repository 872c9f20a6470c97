"""Pickles all that a release can pickle. Run on that release's tree, it wrote the files in `stored/`.

    python write_stored.py FILE [ADDRESS [CA CERT KEY]]

Without an address, the server is a private one. The stored files are for 127.0.0.1:54321 and the token "stored-token".
"""

import pickle
import sys

import numpy as np
import scipy.sparse
import torch

import gradwire

INDICES, CROW, COL, VALUES = [[1, 0, 1], [2, 1, 2]], [0, 1, 3], [1, 2, 2], [1.0, 2.0, 3.0]


def matrices(remote):
    """Each is [[0, 2, 0], [0, 0, 4]]."""
    made = {}
    for library, make in {"numpy": np.array, "torch": torch.tensor}.items():
        weights = make(VALUES) if library == "numpy" else torch.nn.Parameter(make(VALUES))
        made[f"{library} Coo"] = gradwire.Coo(make(INDICES), weights, (2, 3))
        made[f"{library} Csr"] = gradwire.Csr(make(CROW), make(COL), make([2.0, 1.0, 3.0]), (2, 3))
        made[f"{library} Coo on a pin"] = gradwire.Coo(remote.pin(make(INDICES)), weights, (2, 3))
        made[f"{library} result"] = remote.coalesce(gradwire.Coo(make(INDICES), make(VALUES), (2, 3)))
        made[f"{library} dense pin"] = remote.pin(make([[0.0, 2, 0], [0, 0, 4]]))
        remote.sum(made[f"{library} Coo on a pin"])
    made["SciPy pin"] = remote.pin(scipy.sparse.coo_array((VALUES, INDICES), (2, 3)))
    made["torch pin"] = remote.pin(torch.sparse_coo_tensor(INDICES, VALUES, (2, 3)))
    return made


def arrays(remote):
    dense = np.array([[0.0, 1, 0], [0, 0, 2]])
    return {
        "dense": remote.put(dense) * 2,
        "SciPy": remote.put(scipy.sparse.csr_matrix(dense)) * 2,
        "Coo": remote.put(gradwire.Coo(INDICES, VALUES, (2, 3))),
    }


def main(file, address=None, *tls):
    remote = gradwire.connect(address, tls=gradwire.TLS(*tls) if tls else None)
    released = remote.pin(np.ones(2))
    released.release()
    stored = {"client": remote, "matrices": matrices(remote), "released pin": released, "info": remote.info()}
    stored |= {"fft": remote.fft, "method": remote.sparse.mm, "TLS": gradwire.TLS("ca.pem")}
    if hasattr(remote, "put"):
        stored |= {"arrays": arrays(remote), "stats": remote.stats(), "device": remote.put(np.ones(1)).device}
        stored |= {"fused": remote.fuse(remote.neg), "gradient": remote.value_and_grad(remote.sum)}
    with open(file, "wb") as opened:
        pickle.dump(stored, opened)


if __name__ == "__main__":
    main(*sys.argv[1:])
