from samebits_daemon.doctor import folders
from samebits_daemon.store.schema import REVISION


def test_a_store_in_use_tells_its_size_and_its_revision(store, database):
    store.tensors.put(b"abc")
    sizes = store.sizes()
    assert (sizes["tensors"], sizes["records"] > 4096) == (3, True)
    found = folders.store(store.home, database)
    assert (found.outcome, found.message.endswith(f"at revision {REVISION}.")) == ("ok", True)
