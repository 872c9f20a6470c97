"""The server's heap reuses what earlier calls have freed."""

import numpy as np

from tests.support import needs
from tests.support.servers import Server


def test_a_repeated_call_does_not_grow_the_heap():
    """Without `heap.release_slivers`, each of the first seven calls adds a result's size."""
    needs.linux()
    with Server(fresh=True) as server, server.connect() as remote:
        x, resident = remote.put(np.ones((4096, 1024))), []
        for _ in range(10):
            result = remote.fft.dct(x)
            remote.sync()
            del result
            resident.append(server.resident_bytes())
    assert resident[-1] - resident[1] < 3 * x.nbytes
