import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import toy

import ltood
from ltood.reports import html
from ltood.reports.blocks import Gallery, Table
from ltood.reports.markdown import to_markdown
from ltood.reports.measures import evaluation_report

NAME = '<img src=x onerror="alert(1)">&'
BROWSER = shutil.which("chromium")


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium")
def test_a_browser_shows_names_as_text_and_needs_no_other_file(own_data, data, tmp_path):
    (own_data / "red").rename(own_data / NAME)
    model = ltood.train(own_data, tmp_path / "model", settings=toy.FROZEN)
    (page := tmp_path / "page.html").write_text(
        html.to_html(NAME, evaluation_report(model.evaluate(own_data, data.new, keep=1)))
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(
        command + ["--no-sandbox"] * (os.geteuid() == 0), capture_output=True, text=True, timeout=120
    ).stdout
    assert '<h1>&lt;img src=x onerror="alert(1)"&gt;&amp;</h1>' in shown
    assert shown.count("<svg") == 4
    sources = re.findall(r'<img [^>]*?src="([^"]*)"', shown)
    assert len(sources) >= 48 and all(source.startswith("data:image/jpeg") for source in sources)


def test_a_page_of_any_length_stays_under_20_mb(tmp_path):
    toy.Image.fromarray(np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)).save(
        tmp_path / "0.png"
    )
    for number in range(1, 2000):
        (tmp_path / f"{number}.png").symlink_to("0.png")
    page = html.to_html("", [Gallery("Noise", [(str(tmp_path / f"{number}.png"), "") for number in range(100_000)])])
    assert page.count("<img") == html.MAX_PICTURES and len(page) < 20e6


def test_markdown_escapes_names():
    assert "| a\\|b \\[c\\](d) &lt;i> |" in to_markdown("", [Table("", ["name"], [["a|b [c](d) <i>"]])])
