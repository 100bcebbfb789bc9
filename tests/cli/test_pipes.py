import json
import queue
import subprocess

import pytest
import toy


def test_a_program_that_sends_one_path_and_waits_gets_its_answer(model_folder, model, data):
    paths = [str(data.test / "red/100.png"), "gone.png", str(data.new / "white/0.png")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(toy.command("score", model_folder, "-", "--out", "-"), **pipes) as child:
        for path, expected in zip(paths, model.score(paths)):
            child.stdin.write(f"\n{path}\r\n".encode())
            child.stdin.flush()
            row = json.loads(child.stdout.readline())
            assert row == pytest.approx({name: getattr(expected, name) for name in row}, abs=1e-4)
        child.stdout.close()  # the reader leaves while the writer stays
        child.stdin.write(f"{paths[0]}\n".encode())
        child.stdin.flush()
        assert (child.wait(120), child.stderr.read()) == (0, b"")


def test_either_end_of_a_pipe_works_alone(cli, model_folder, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = cli("score", model_folder, data.new, "--out", "-")
    paths = [json.loads(line)["path"] for line in done.out.splitlines()]
    assert (done.status, len(paths), "24 images" in done.err) == (0, 24, True)
    (listing := tmp_path / "paths.txt").write_text("\n".join(paths))
    with open(listing) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert cli("score", model_folder, "-", "--out", "rows.jsonl").status == 0
    assert [json.loads(line)["path"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()] == paths
    assert sorted(file.name for file in tmp_path.iterdir()) == ["paths.txt", "rows.jsonl"]


def test_a_stream_answers_before_it_has_the_next_image(model, data):
    camera = queue.Queue()
    results = model.stream(iter(lambda: camera.get(timeout=60), None))
    for name in ("red", "blue", "red"):
        camera.put(toy.picture(name))
        assert next(results).label == name
    camera.put(None)
    assert list(results) == []
    assert [one.label for one in model.stream(data.test)] == [one.label for one in model.score(data.test)]
