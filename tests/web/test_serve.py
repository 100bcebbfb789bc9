import io
import json
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import toy
from live import eventually, serving

import ltood
from ltood.web import service as service_module
from ltood.web.scoring_api import scoring_app
from ltood.web.service import Service
from ltood.web.uploads import Limits


def png(name="red", size=(40, 32), kind="png"):
    toy.picture(name, size=size).save(content := io.BytesIO(), kind)
    return content.getvalue()


def parts(count):
    return [("files", (f"{number}.png", png())) for number in range(count)]


@contextmanager
def client_of(service, **settings):
    with serving(scoring_app(service, **settings)) as address, httpx.Client(base_url=address, timeout=60) as client:
        yield client


@pytest.fixture
def service(own_model):
    return Service(own_model, ltood.Options())


@pytest.fixture
def gate(service, monkeypatch):
    """Scoring waits until `gate.open` is set. `gate.batches` has the size of each batch that reached it."""
    gate, judge = threading.Event(), service._judge
    gate.batches = []

    def held(scoring, images):
        gate.batches.append(len(images))
        gate.wait(60)
        return judge(scoring, images)

    monkeypatch.setattr(service, "_judge", held)
    yield gate
    gate.set()


def test_scoring_options_add_their_columns(own_model, tmp_path):
    (taxonomy := tmp_path / "kinds.csv").write_text("label,kind\n" + "".join(f"{name},disc\n" for name in toy.SIZES))
    with client_of(Service(own_model, ltood.Options(keep=1, max_error=0.001, taxonomy=taxonomy, only="red"))) as client:
        red, blue = (client.post("/score", content=png(name)).json()[0] for name in ("red", "blue"))
        assert client.get("/model").json()["options"]["max_error"] == 0.001
    assert (red["review"], red["name"], red["rank"]) == (True, "red", "label")
    assert (blue["status"], blue["label"], blue["review"]) == ("unknown", None, None)


def test_rows_are_those_of_score(cli, own_model, data, tmp_path):
    files = [data.test / "red/100.png", data.new / "white/0.png", tmp_path / "=é.png", data.test / "blue/101.png"]
    files[2].write_text(str(files[0]))
    cli("score", own_model, *files, "--top", 2, "--out", out := tmp_path / "rows.jsonl")
    expected = [json.loads(line) | {"path": file.name} for line, file in zip(out.read_text().splitlines(), files)]
    assert [row["status"] for row in expected] == ["known", "unknown", "error", "known"]
    with client_of(Service(own_model, ltood.Options(top=2))) as client:
        together = client.post("/score", files=[("files", (file.name, file.read_bytes())) for file in files]).json()
        alone = [client.post("/score", content=file.read_bytes()).json()[0] for file in files]
        nameless = client.post("/score", files=[("files", (None, files[0].read_bytes()))]).json()
        assert client.post("/score").json()[0]["error"] == "the file is empty"
        about = client.get("/model").json()
    assert together == [pytest.approx(row, abs=1e-4) for row in expected]
    assert alone + nameless == [pytest.approx(row | {"path": None}, abs=1e-4) for row in expected + expected[:1]]
    assert (about["classes"], about["options"]["top"]) == (list(toy.SIZES), 2)


def test_a_request_past_a_limit_is_refused_and_the_next_is_answered(service):
    limits = Limits(body_bytes=30_000, files_per_request=3, pixels_in_flight=5000)
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\nabc\r\n'
    refused = [
        (413, "30,000 bytes", {"content": bytes(30_001)}),
        (413, "30,000 bytes", {"content": iter([bytes(20_000)] * 2)}),
        (413, "3 files", {"files": parts(4)}),
        (413, "5,000 pixels", {"content": png(size=(80, 70))}),
        (413, "5,000 pixels", {"content": png(size=(80, 70), kind="tiff")}),
        (400, "'files'", {"files": {"image": png()}}),
        (400, "cut short", {"content": part * 2, "headers": form}),
        (400, "not a valid multipart", {"content": b"--b\r\n" + png(), "headers": form}),
    ]
    with client_of(service, limits=limits) as client:
        for status, cause, request in refused:
            answer = client.post("/score", **request)
            assert (answer.status_code, cause in answer.json()["detail"]) == (status, True), cause
            assert len(client.post("/score", files=parts(3)).json()) == 3


@pytest.mark.parametrize("limit", [{"queued_images": 3}, {"pixels_in_flight": 4000}, {"queued_bytes": 4 * len(png())}])
def test_a_full_server_says_to_come_back(service, gate, limit):
    with client_of(service, limits=Limits(**limit)) as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.post, "/score", files=parts(3))
        eventually(lambda: gate.batches)
        answer = client.post("/score", content=png())
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
        assert client.get("/health").status_code == 200
        gate.set()
        assert len(waiting.result().json()) == 3
        assert client.post("/score", content=png()).status_code == 200


def test_a_sender_that_falls_silent_gives_up_its_place(service):
    with client_of(service, limits=Limits(queued_images=1, silent_seconds=0.3)) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as caller:
            caller.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nabc")
            assert b" 408 " in caller.makefile("rb").read()
        assert eventually(lambda: client.post("/score", content=png()).status_code == 200)


def test_requests_that_arrive_together_are_one_batch_and_each_gets_its_own_row(service, gate):
    names = ["red", "blue", "green"] * 4
    with client_of(service) as client, ThreadPoolExecutor(len(names)) as pool:
        answers = [pool.submit(client.post, "/score", content=png(name)) for name in names]
        eventually(lambda: sum(gate.batches) + service._waiting.qsize() == len(names))
        gate.set()
        assert [answer.result().json()[0]["label"] for answer in answers] == names
    assert len(gate.batches) <= service_module.LANES + 1


def test_who_may_call(cli, service, own_model, monkeypatch):
    monkeypatch.delenv("LTOOD_TOKEN", raising=False)
    with client_of(service) as client:
        for headers in ({"Host": "pages.example"}, {"Origin": "http://pages.example"}):
            assert client.post("/score", content=png(), headers=headers).status_code == 403
        assert "already in use" in cli("serve", own_model, "--port", client.base_url.port).err
    with client_of(Service(own_model, ltood.Options()), token="secret") as client:
        for token, status in (("", 401), ("Bearer secre", 401), ("Bearer secret", 200)):
            headers = {"Authorization": token, "Host": "line.example"}
            assert client.post("/score", content=png(), headers=headers).status_code == status
            assert client.get("/model", headers=headers).status_code == status
        addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", client.get("/", follow_redirects=True).text)
        assert len(addresses) == 4 and all(address.startswith("/") for address in addresses)
        assert {client.get(address).status_code for address in [*addresses, "/health"]} == {200}
    assert "set LTOOD_TOKEN" in cli("serve", own_model, "--host", "0.0.0.0").err
    assert "use --prior online" in cli("serve", own_model, "--port", 0, "--prior", "estimate").err


def test_it_follows_its_folder_but_not_into_damage(service, own_model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(service_module, "SECONDS_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(service_module.events, "warn", (warnings := []).append)
    newer = ltood.add(own_model, data.new, tmp_path / "newer").folder
    with client_of(service) as client:

        def label():
            return client.post("/score", content=png("white")).json()[0]["label"]

        shutil.rmtree(own_model)
        shutil.copytree(newer, own_model, ignore=shutil.ignore_patterns("0-trunk*"))
        eventually(lambda: label() or any("damaged" in warning for warning in warnings))
        assert label() is None
        shutil.copy(next(newer.glob("0-trunk*")), own_model)
        assert eventually(label) == "white"
        assert "white" in client.get("/model").json()["classes"]


def test_sigterm_finishes_the_request_in_flight(model_folder):
    with subprocess.Popen(toy.command("serve", model_folder, "--port", 0), stderr=subprocess.PIPE, text=True) as child:
        try:
            port = next(int(found[1]) for line in child.stderr if (found := re.search(r"127.0.0.1:(\d+)", line)))
            with socket.create_connection(("127.0.0.1", port), 60) as caller:
                head = (
                    f"POST /score HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(png())}"
                )
                caller.sendall(f"{head}\r\n\r\n".encode())
                assert b" 100 " in caller.recv(1000)
                child.send_signal(signal.SIGTERM)
                eventually(lambda: is_closed(port))
                caller.sendall(png())
                assert b'"label":"red"' in caller.makefile("rb").read()
            assert (child.wait(60), child.stderr.read()) == (0, "")
        finally:
            child.kill()


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
