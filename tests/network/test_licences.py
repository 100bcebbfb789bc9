import pytest

from ltood.config import Config
from ltood.network.licences import licence_of


@pytest.mark.parametrize(
    ("settings", "licence"),
    [
        ({}, "apache-2.0"),
        ({"backbone": "convnextv2_tiny"}, "cc-by-nc-4.0"),
        ({"backbone": "resnet50.no_such_tag"}, "not recorded"),
        ({"backbone": "no_such_network"}, "not recorded"),
        ({"weights": "mine.safetensors"}, "that of mine.safetensors"),
    ],
)
def test_the_licence_is_that_of_the_weights(settings, licence):
    assert licence_of(Config(**settings)).startswith(licence)


def test_report_shows_it(cli, model_folder):
    assert "Their licence: none" in cli("report", model_folder).out
