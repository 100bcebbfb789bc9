import numpy as np
import pytest
from scipy.special import softmax

from ltood import LtoodError
from ltood.inference import priors

MIX = np.array([0.8, 0.15, 0.05])


def predictions(mix, images=4000):
    """Exact posteriors under an even prior, for images drawn from `mix`."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, images, p=mix)
    return softmax(1.5 * rng.normal(1.5 * np.eye(3)[labels]), 1), labels


def test_the_mix_is_recovered_and_an_even_one_is_left_alone():
    for mix in (MIX, np.full(3, 1 / 3)):
        assert priors.estimate_mix(predictions(mix)[0]) == pytest.approx(mix, abs=0.025)


def test_tempering_keeps_nearly_all_of_the_gain():
    chances, labels = predictions(MIX)
    mix = priors.tempered(priors.estimate_mix(chances))
    plain, adapted, best = ((priors.adjust(chances, q).argmax(1) == labels).mean() for q in (1, mix, MIX))
    assert mix.sum() == pytest.approx(1) and 0.7 < mix[0] < 0.77
    assert adapted - plain > 0.9 * (best - plain)


def test_online_gains_nearly_as_much_as_the_true_mix():
    chances, labels = predictions(MIX)
    online = priors.OnlineMix(3)
    plain, adapted, best = (
        (given.argmax(1) == labels).mean()
        for given in (chances, np.array([online.adjust(row) for row in chances]), priors.adjust(chances, MIX))
    )
    assert adapted - plain > 0.9 * (best - plain) > 0.05


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,1\nb,1\nz,1", "does not have: z"),
        ("a,1\nb,-2", "negative or non-finite weights for: b"),
        ("a,1\nb,nan", "non-finite weights for: b"),
        ("a,1", "no weight for: b"),
        ("a,0\nb,0", "every weight"),
        ("a,1\na,2", "row 3"),
        ('a,"1,500"\nb,1', "row 2: '1,500'"),
    ],
)
def test_faulty_prior_files(tmp_path, rows, cause):
    (file := tmp_path / "prior.csv").write_text(f"label,weight\n{rows}")
    with pytest.raises(LtoodError, match=cause):
        priors.given_mix(file, ["a", "b"])


def test_a_prior_file_is_matched_by_name(tmp_path):
    (file := tmp_path / "prior.csv").write_text("Weight;Label\n3;b\n1;a\n")
    assert priors.given_mix(file, ["a", "b"]).tolist() == [0.25, 0.75]
