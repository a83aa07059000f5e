import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

import afford_lib as al
from afford_lib import errors

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data" / "sample"
COFFEE = SAMPLE / "scenes" / "images" / "coffee.jpg"
NASTY = "<script>alert(1)</script> $x$ 100% a_b =1+1 ../up"

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Tests of the real models share the usual cache; every other test gets an empty one."""
    if not request.node.get_closest_marker("real"):
        monkeypatch.setenv("AFFORD_CACHE", str(tmp_path / "cache"))
    for name in ("OPENAI_API_KEY", "AFFORD_LLM_API_KEY", "AFFORD_DATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(errors, "_warned", {})


@pytest.fixture(scope="session")
def model():
    return al.WorldAfford()


@pytest.fixture
def pixels():
    return np.array(Image.open(COFFEE).resize((90, 60)))


@pytest.fixture
def scenes(tmp_path):
    return Path(shutil.copytree(SAMPLE / "scenes", tmp_path / "scenes"))


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    from transformers import ViTConfig, ViTModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_attention_heads": 6, "intermediate_size": 48}
    config = ViTConfig(num_hidden_layers=3, image_size=64, initializer_range=0.2, **sizes)
    folder = tmp_path_factory.mktemp("tiny")
    ViTModel(config, add_pooling_layer=False).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def serve():
    """Start a loopback server around `respond(handler)`, and return its address."""
    servers = []

    def start(respond):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                respond(self)

            do_POST = do_HEAD = do_GET

            def answer(self, status, body, length=None, **headers):
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                headers |= {
                    "Content-Type": "application/json",
                    "Content-Length": length or len(body),
                }
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()


def write_notebook(path, *sources, parameters=None):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    if parameters:
        cells.insert(0, nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value
