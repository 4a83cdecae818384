"""./run data against mirrors on a loopback server, which serve the sample in place of MNIST."""

import gzip
import hashlib
import os
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

LAST_FILE = "t10k-labels-idx1-ubyte.gz"


class Mirrors(BaseHTTPRequestHandler):
    """Serves /<behaviour>/<file>."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, behaviour, name = self.path.split("/")
        body = self.server.files[name]
        if behaviour == "absent" or (behaviour == "incomplete" and name == LAST_FILE):
            self.send_error(404)
            return
        if behaviour == "corrupt":
            body = gzip.compress(gzip.decompress(body)[:-1] + b"\xff", compresslevel=1)
        elif behaviour == "html":
            body = b"<html>Please log in</html>"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if behaviour == "cut" else body)

    def log_message(self, *args):
        pass


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def server(sample_dir):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirrors) as server:
        server.files = {path.name: path.read_bytes() for path in sample_dir.glob("*.gz")}
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(clone, server, tmp_path):
    """Runs ./run data, with the sample's checksums, on mirrors named by their behaviour."""
    sums = clone / "scripts" / "mnist.md5"
    names = sums.read_text().split()[1::2]
    digests = [hashlib.md5(gzip.decompress(server.files[f"{n}.gz"])).hexdigest() for n in names]
    sums.write_text("".join(f"{d}  {n}\n" for d, n in zip(digests, names, strict=True)))

    # A port that is bound but not listening refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def url(behaviour):
            port = closed.getsockname()[1] if behaviour == "down" else server.server_port
            return f"http://127.0.0.1:{port}/{behaviour}/"

        def run(*behaviours, target=""):
            env = os.environ | {
                "STEPGRAD_MNIST_MIRRORS": " ".join(map(url, behaviours)),
                "STEPGRAD_MNIST_DIR": target,
                "no_proxy": "127.0.0.1",
            }
            return subprocess.run(
                [clone / "run", "data"], cwd=tmp_path, env=env, capture_output=True, text=True
            )

        yield run


def test_a_good_first_mirror_serves_everything(download, server, clone):
    result = download("good", "absent")
    assert result.returncode == 0, result.stderr
    assert contents(clone / "data" / "mnist") == server.files
    assert [path.name for path in (clone / "data").iterdir()] == ["mnist"]
    assert sorted(server.requests) == sorted(f"/good/{name}" for name in server.files)


@pytest.mark.parametrize("fault", ["down", "absent", "corrupt", "html", "cut", "incomplete"])
def test_the_second_mirror_stands_in(download, server, clone, fault):
    result = download(fault, "good")
    assert result.returncode == 0, result.stderr
    assert contents(clone / "data" / "mnist") == server.files


@pytest.mark.parametrize("faults", [("down", "corrupt"), ("html", "cut"), ("absent", "incomplete")])
def test_two_bad_mirrors_fail_and_leave_nothing(download, clone, faults):
    result = download(*faults)
    assert result.returncode == 1
    assert "no mirror has an intact" in result.stderr.splitlines()[-1]
    assert list((clone / "data").iterdir()) == []


def test_a_second_run_downloads_nothing(download, server):
    assert download("good").returncode == 0
    server.requests.clear()
    assert download("good").returncode == 0
    assert server.requests == []


def test_only_a_damaged_file_is_replaced_and_only_by_a_good_one(download, server, clone):
    folder = clone / "data" / "mnist"
    assert download("good").returncode == 0
    (folder / LAST_FILE).write_bytes(b"damaged")

    assert download("corrupt").returncode == 1
    assert contents(folder) == server.files | {LAST_FILE: b"damaged"}

    server.requests.clear()
    assert download("good").returncode == 0
    assert server.requests == [f"/good/{LAST_FILE}"]
    assert contents(folder) == server.files


def test_another_folder_is_relative_to_the_caller(download, server, tmp_path):
    assert download("good", target="my data/digits").returncode == 0
    assert contents(tmp_path / "my data" / "digits") == server.files


def test_the_real_checksums_refuse_the_sample(download, clone, repo_root):
    (clone / "scripts/mnist.md5").write_text((repo_root / "scripts/mnist.md5").read_text())
    result = download("good")
    assert result.returncode == 1
    assert "wrong checksum" in result.stderr
