import functools
import hashlib
import http.server
import threading
from types import SimpleNamespace

import pytest

from gradcore.core.errors import DataError
from gradcore.data import downloads


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Every named data set, with stand-in contents, served on loopback."""
    served, requests = tmp_path / "served", []
    served.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *args):
            requests.append(self.path)

    listener = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=served))
    threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
    address, sets = f"http://127.0.0.1:{listener.server_port}/", {}
    for source, published in downloads.DATA_SETS.items():
        for name in published.sha256:
            (served / name).write_text(name)
        sets[source] = downloads.Published(
            address, {name: hashlib.sha256(name.encode()).hexdigest() for name in published.sha256}
        )
    monkeypatch.setattr(downloads, "DATA_SETS", sets)
    monkeypatch.setenv("GRADCORE_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(served)

    def stop():
        listener.shutdown()
        listener.server_close()

    yield SimpleNamespace(files=served, cache=tmp_path / "datasets", requests=requests, address=address, stop=stop)
    stop()


@pytest.mark.parametrize(
    ("source", "place", "count"),
    [
        ("housing", "housing/housing.csv", 1),
        ("mnist", "mnist/mnist.npz", 1),
        ("fashion-mnist", "fashion-mnist", 4),
        ("cifar10", "cifar10/cifar-10-binary.tar.gz", 1),
    ],
)
def test_a_data_set_downloads_once(server, source, place, count):
    assert downloads.locate(source) == downloads.locate(source) == server.cache / place
    assert len(server.requests) == count
    assert [file.read_text() == file.name for file in (server.cache / source).iterdir()] == [True] * count


def test_a_download_with_another_checksum_is_discarded(server):
    (server.files / "mnist.npz").write_text("<html>Sign in to this network</html>")
    with pytest.raises(DataError, match=r"mnist\.npz .* does not have its published checksum"):
        downloads.locate("mnist")
    assert not list((server.cache / "mnist").iterdir())


def test_a_damaged_copy_is_replaced(server):
    downloads.locate("mnist").write_text("cut sh")
    assert downloads.locate("mnist").read_text() == "mnist.npz"


def test_a_file_that_the_server_lacks_is_named(server):
    (server.files / "housing.csv").unlink()
    with pytest.raises(DataError, match=r"housing\.csv.*404"):
        downloads.locate("housing")


def test_offline_the_error_says_where_to_put_the_files(server):
    server.stop()
    with pytest.raises(DataError) as caught:
        downloads.locate("fashion-mnist")
    folder = server.cache / "fashion-mnist"
    assert f"in {folder}," in str(caught.value)
    for name in downloads.DATA_SETS["fashion-mnist"].sha256:
        assert server.address + name in str(caught.value)
        (folder / name).write_text(name)
    assert downloads.locate("fashion-mnist") == folder

    (folder / name).write_text("another file")
    with pytest.raises(DataError, match=r"The copy in .* does not have the published checksum"):
        downloads.locate("fashion-mnist")
    assert (folder / name).read_text() == "another file"


def test_a_path_comes_before_a_name(server):
    (server.files / "mnist").mkdir()
    assert downloads.locate("mnist").resolve() == (server.files / "mnist").resolve()
    assert not server.requests
