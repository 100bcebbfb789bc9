import numpy as np
import pandas
import polars
import pytest
import toy
from PIL import Image, ImageSequence

import ltood

NAMES = list(toy.SIZES) * 3


def labels(model, images):
    return [result.label for result in model.score(images, keep=1)]


@pytest.fixture
def paths(data):
    return [str(data.train / name / "0.png") for name in NAMES]


def test_an_iterator_may_reuse_or_close_its_image(model, paths, tmp_path):
    first, *rest = (toy.picture(name) for name in NAMES)
    first.save(tmp_path / "film.tif", save_all=True, append_images=rest)

    def camera():
        frame = np.empty((32, 40, 3), np.uint8)
        for name in NAMES:
            frame[:] = toy.picture(name)
            yield frame

    def opened():
        for path in paths:
            with Image.open(path) as image:
                yield image

    for images in (ImageSequence.Iterator(Image.open(tmp_path / "film.tif")), camera(), opened()):
        assert labels(model, images) == NAMES


def test_an_opened_image_that_is_cut_short_gives_an_error_row(model, paths, tmp_path):
    (cut := tmp_path / "cut.png").write_bytes(toy.Path(paths[0]).read_bytes()[:500])
    assert [result.status for result in model.score([Image.open(cut), paths[0]], keep=1)] == ["error", "known"]


def test_frames_series_arrays_and_bytes(model, paths):
    frames = [kind({"note": NAMES, "filename": paths}) for kind in (pandas.DataFrame, polars.DataFrame)]
    contents = [toy.Path(path).read_bytes() for path in paths]
    for images in (
        *frames,
        *(frame["filename"] for frame in frames),
        np.array(paths),
        np.array(paths, object),
        contents,
    ):
        assert labels(model, images) == NAMES
    assert labels(model, contents[0]) == labels(model, bytearray(contents[0])) == NAMES[:1]
    for images, cause in ((7, "cannot score"), (pandas.DataFrame({"a": [1]}), "which column.*'a'")):
        with pytest.raises(ltood.LtoodError, match=cause):
            model.score(images)


def test_a_frame_serves_as_labelled_data(data, tmp_path):
    def frame(folder):
        return pandas.DataFrame([{"path": file, "label": file.parent.name} for file in folder.glob("*/*.png")])

    model = ltood.train(frame(data.train), tmp_path / "model", val=frame(data.val), settings=toy.FROZEN)
    assert model.counts.tolist() == list(toy.SIZES.values())
    assert model.evaluate(frame(data.test)).images == 40
