"""Solvers' set-ups, such as factorisations, as entries of the cache. They give way as pins do."""

import os

from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_server.memory.clients import Client, Entry
from gradwire_server.memory.store import Store, size_of

# A loop that changes its matrix at each step would otherwise push every pin out of the cache.
_MOST_OF_A_CLIENT = 8
# Compiled code trusts the indices in a set-up, so no client may be able to name one, or to upload its own.
_SECRET_PREFIX = os.urandom(16)


def _note_use(store: Store, client: Client, entry_id: bytes) -> None:
    client.set_ups.pop(entry_id, None)
    client.set_ups[entry_id] = None
    if len(client.set_ups) > _MOST_OF_A_CLIENT:
        del client.set_ups[oldest := next(iter(client.set_ups))]
        store.release(client.owner, [oldest])


def recall(store: Store, client: Client, key: bytes) -> Tensor | None:
    with store.lock:
        if (entry := store.get(client.owner, _SECRET_PREFIX + key)) is None:
            return None
        store.borrow([entry])
        store.give_back(client.owner, [entry])
        _note_use(store, client, entry.id)
        assert isinstance(entry.value, Tensor)
        return entry.value


def remember(store: Store, client: Client, key: bytes, set_up: Tensor) -> None:
    entry = Entry(_SECRET_PREFIX + key, Spec(dtypes.UINT8, tuple(set_up.shape)), set_up, size_of(set_up), client.cached)
    with store.lock:
        store.add(client.cached, [entry])
        store.give_back(client.owner, [entry])
        _note_use(store, client, entry.id)
