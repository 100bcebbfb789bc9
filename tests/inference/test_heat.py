import numpy as np
import pytest
import toy

import ltood
from ltood.inference.heat import HeatMaps, overlay

TRUNKS = {
    "transformer": {"settings": toy.FROZEN | {"image_size": 64}},
    "convolutional": {"settings": toy.FROZEN | {"backbone": "test_resnet", "image_size": 128}},
    "pixels": {"recipe": "pascl", "settings": toy.TUNED | {"image_size": 32, "epochs": 6, "aux_epochs": 1, "lr": 0.01}},
}


@pytest.mark.parametrize("trunk", TRUNKS)
def test_the_peak_is_on_the_part_that_shows_the_label(trunk, data, tmp_path):
    outliers = data.outliers if trunk == "pixels" else None
    model = ltood.train(data.train, tmp_path / "model", outliers=outliers, **{"recipe": "fast"} | TRUNKS[trunk])
    before, maps = model.score(toy.picture("red")), HeatMaps(model)
    halves = [np.asarray(toy.picture(name, size=(40, 60))) for name in ("blue", "green")]
    for stacked, axis in ((np.hstack(halves), 1), (np.vstack(halves), 0)):
        for half, label in enumerate(("blue", "green")):
            heat = maps.of(stacked, label)
            assert heat.shape[0] / heat.shape[1] == pytest.approx(stacked.shape[0] / stacked.shape[1], rel=0.02)
            assert (heat.min() >= 0, heat.max()) == (True, 1)
            assert 2 * np.unravel_index(heat.argmax(), heat.shape)[axis] // heat.shape[axis] == half
    assert overlay(heat).mode == "RGBA"
    assert np.array_equal(maps.of(toy.picture("blue")), maps.of(toy.picture("blue"), "blue"))
    assert model.score(toy.picture("red")) == before
