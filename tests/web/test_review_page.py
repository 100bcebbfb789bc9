import os
import re
import shutil
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import toy
from live import serving
from playwright.sync_api import expect, sync_playwright

import ltood
from ltood.data.labelled import read_labelled
from ltood.web.review_api import review_app
from ltood.workflows.reviewing import review as review_module

NAME = '<img src=x onerror="alert(1)">&'
BROWSER = shutil.which("chromium")
expect.set_options(timeout=60_000)


@contextmanager
def reviewed(model, images, out, port=0):
    with (
        review_module.reviewing(model, images, out, ltood.Options()) as review,
        serving(review_app(review), port) as at,
    ):
        review.address = at
        yield review


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def page(browser):
    """It must raise no error, open no alert and ask no other host."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or trouble.append(request))
    yield page
    page.close()
    assert not trouble


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def decided(page, count):
    expect(page.locator("#decided-text")).to_have_text(re.compile(rf"^{count} of"))


def labels_in(out):
    return [one.label for one in read_labelled(out)]


def test_with_a_mouse_through_a_reload_and_a_restart(page, model, data, tmp_path):
    cards, out = page.locator(".card"), tmp_path / "labels.csv"
    with reviewed(model, [data.test, data.new], out) as review:
        page.goto(review.address)
        page.get_by_role("link", name="blue").click()
        expect(page.locator("#pile-title")).to_have_text("blue")
        expect(page.locator("#examples img")).to_have_count(8)
        total = cards.count()
        cards.nth(1).click()
        cards.nth(4).click(modifiers=["Shift"])
        cards.nth(2).click()
        expect(page.locator("#selection")).to_have_text("3 images selected")
        page.get_by_role("button", name="Confirm").click()
        expect(cards).to_have_count(total - 3)
        assert labels_in(out) == ["blue"] * 3

        cards.first.click()
        page.get_by_role("button", name="Move to").click()
        page.get_by_role("combobox").fill("GRE")
        page.locator("#picker").get_by_role("option").first.click()
        decided(page, 4)
        cards.first.click()
        page.get_by_role("button", name="Discard").click()
        decided(page, 5)
        page.reload()
        expect(cards).to_have_count(total - 5)
        page.get_by_role("button", name="Undo").click()
        expect(cards).to_have_count(total - 4)
        press(page, "d")
        decided(page, 5)
    press(page, "c")
    expect(page.locator("#offline")).to_be_visible()
    assert cards.count() == total - 5
    with reviewed(model, [data.test, data.new], out, httpx.URL(review.address).port):
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("#desk")).to_be_visible()
        page.get_by_role("link", name="Discarded").click()
        expect(cards).to_have_count(1)
        page.get_by_role("button", name="Put back").click()
        expect(page.locator("#empty")).to_be_visible()
        decided(page, 4)
    assert labels_in(out) == ["blue"] * 3 + ["green"]


def test_by_keyboard_on_a_tablet_a_new_class_is_named_and_taught(page, own_model, tmp_path):
    images = toy.write_classes(tmp_path / "new", {"white": 16, "red": 125}, start=300)
    (images / "white/300.png").rename(images / f"white/{NAME}.png")
    page.set_viewport_size({"width": 768, "height": 1024})
    with reviewed(ltood.load(own_model), [images], out := tmp_path / "labels.csv") as review:
        page.goto(review.address)
        expect(page.locator(".card")).to_have_count(120)
        press(page, "End", "ArrowDown")
        expect(page.locator(".card")).to_have_count(141)
        page.keyboard.type("/group-01\n")
        expect(page.locator("#pile-title")).to_have_text("group-01")
        press(page, "l")
        expect(page.locator("#pile-title")).to_have_text("More like this")
        press(page, *["Shift+ArrowRight"] * 9)
        page.keyboard.type(f"n{NAME}")
        expect(page.locator("#picker-options")).to_have_text(f"{NAME}new class")
        press(page, "Enter")
        decided(page, 10)
        assert all("/white/" in one.path and one.label == NAME for one in read_labelled(out))

        press(page, "t")
        expect(page.locator("#lesson-title")).to_contain_text("own-2")
        expect(page.locator("#lesson tr", has_text=NAME)).to_contain_text("10")
        press(page, "Enter")
        page.keyboard.type("/<img\n")
        expect(page.locator("#pile-title")).to_have_text(NAME)
        press(page, "Enter", "h")
        expect(page.locator("#heat")).to_be_visible()
        expect(page.locator("#nearest figcaption").first).to_have_text(NAME)
        assert page.evaluate("document.documentElement.scrollWidth") == 768
        press(page, "1", "Escape")
        decided(page, 11)
        press(page, "a", "c")
        expect(page.locator("#empty")).to_be_visible()
    assert labels_in(out).count(NAME) > 11
    assert ltood.load(own_model).classes == list(toy.SIZES)


def test_the_page_says_that_it_is_loading_and_why_it_failed(page, model, data, tmp_path, monkeypatch):
    go_on = threading.Event()

    def failing(*_):
        next(ltood.events.track([0], "Scoring", 24, done=7))
        go_on.wait(60)
        raise ltood.LtoodError("out of memory")

    monkeypatch.setattr(review_module, "verdicts_on", failing)
    with reviewed(model, [data.new], tmp_path / "labels.csv") as review, ExitStack() as stack:
        stack.callback(go_on.set)
        page.goto(review.address)
        expect(page.locator("#splash")).to_contain_text("7 of 24")
        go_on.set()
        expect(page.locator("#splash")).to_contain_text("Out of memory.")


def test_only_its_own_page_and_only_its_own_images(model, data, tmp_path):
    out = tmp_path / "labels.csv"
    with reviewed(model, [data.new], out) as review, httpx.Client(base_url=review.address) as client:
        review.background.wait()
        order = {"version": review.version, "pile": "", "images": [0], "action": "label", "label": "red"}
        for headers in ({"Host": "pages.example"}, {"Origin": "http://localhost:1"}, {"Sec-Fetch-Site": "cross-site"}):
            assert client.post("/api/act", json=order, headers=headers).status_code == 403
            assert client.get("/images/0/small", headers=headers).status_code == 403
        for change, status in (({"version": "old"}, 409), ({"images": [0, 24]}, 404), ({"images": [-1]}, 404)):
            assert client.post("/api/act", json=order | change).status_code == status
        assert not out.exists()
        paths = ["/images/23/full", "/training/81/small", "/images/24/full", "/training/-1/small", "/%2e%2e/server.py"]
        assert [client.get(path).status_code for path in paths] == [200, 200, 404, 404, 404]
        assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]
        assert client.post("/api/act", json=order, headers={"Origin": review.address}).status_code == 200
