"""The panels in real JupyterLab, and the exported page, in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import COFFEE, NASTY, SAMPLE, wait_for, write_notebook
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import afford_lib as al
from afford_lib.datasets.annotations import read_annotations
from afford_lib.experiments.execution import execute

pytestmark = pytest.mark.real
expect.set_options(timeout=120_000)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    browsers = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, browsers)), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1024, "height": 1100}) as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


@pytest.fixture
def lab(tmp_path, page):
    """Opens a notebook of these cells in JupyterLab, and runs it."""
    names = ("_RUNTIME", "_CONFIG", "LAB_WORKSPACES", "LAB_SETTINGS")
    folders = {f"JUPYTER{name}_DIR": str(tmp_path / name) for name in names}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders)
    (tmp_path / "photos").mkdir()
    quiet = (
        tmp_path / "LAB_SETTINGS/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    )
    quiet.parent.mkdir(parents=True)
    quiet.write_text('{"fetchNews": "false"}')
    shutil.copy(COFFEE, tmp_path / "photos")

    def run(*sources):
        if not (tmp_path / "panel.ipynb").exists():
            write_notebook(tmp_path / "panel.ipynb", "import afford_lib as al", *sources)
        files = tmp_path / "_RUNTIME"
        info = wait_for(lambda: "".join(p.read_text() for p in files.glob("jpserver-*.json")))
        address = json.loads(info)
        page.goto(f"{address['url']}lab/tree/panel.ipynb?reset&token={address['token']}")
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        page.wait_for_function(f"{kernel}?.status === 'idle'", timeout=120_000)
        page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")

    yield run
    server.terminate()
    server.wait(60)


def go_dark(page):
    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)


def assert_light_text(element):
    colour = element.evaluate("e => getComputedStyle(e).color")
    assert min(map(float, re.findall(r"[\d.]+", colour)[:3])) > 180


def upload(panel, path):
    with panel.page.expect_file_chooser() as chooser:
        panel.get_by_role("button", name="Upload").click()
    chooser.value.set_files(path)


def slide(panel):
    panel.locator(".noUi-handle").press("ArrowRight")


def type_into(panel, label, text):
    panel.get_by_label(label, exact=True).fill(text)
    panel.get_by_label(label, exact=True).press("Enter")


def keep_picture(panel, name):
    """`make screenshots` refreshes the pictures in the docs."""
    if folder := os.environ.get("AFFORD_SCREENSHOTS"):
        panel.page.wait_for_timeout(1500)
        local_path = panel.get_by_label("As code")
        panel.screenshot(
            path=f"{folder}/{name}.jpg", quality=85, mask=[local_path], mask_color="white"
        )


def test_explorer(lab, page, tmp_path):
    lab("al.explore(al.WorldAfford(), 'photos')")
    panel = page.locator(".afford-explorer")
    plan, code = panel.locator("textarea").first, panel.get_by_label("As code")
    expect(panel).to_contain_text("Type an instruction")
    assert panel.locator(".noUi-base").bounding_box()["width"] > 80
    type_into(panel, "Instruction", "I want to stir my coffee")
    expect(panel).to_contain_text("Chosen (green): spoon")
    shown = panel.locator("img").screenshot()
    panel.get_by_text("Use this plan").click()
    expect(code).to_have_value(re.compile("Plan.parse"))
    assert panel.locator("img").screenshot() == shown

    plan.fill("grip: cup: handle\nscoop: spoon: bowl")
    panel.get_by_text("Use this plan").click()
    expect(panel).to_contain_text("scoop spoon (bowl)")
    keep_picture(panel, "explore")
    panel.get_by_label("Map").select_option(label="scoop spoon (bowl)")
    expect(code).to_have_value(re.compile(r"overlay\(1\)"))
    result = eval(code.input_value().replace("overlay(1)", "steps[1]"), {"al": al})
    assert str(result.sub_action) == "scoop spoon (bowl)" and result.peak

    noise = np.random.default_rng(0).integers(256, size=(2300, 3000, 3), dtype=np.uint8)
    Image.fromarray(noise).save(large := tmp_path / "large.png", compress_level=0)
    assert large.stat().st_size > 20e6
    for path in (large, SAMPLE / "scenes/images/cat.jpg"):
        upload(panel, path)
        expect(code).to_have_value(re.compile(f"uploads/{path.stem}-"))
        expect(panel).to_contain_text("Not found")

    plan.fill("nonsense")
    panel.get_by_text("Use this plan").click()
    expect(panel).to_contain_text("Plan line 1")
    slide(panel)
    go_dark(page)
    assert_light_text(panel.get_by_text("Plan line 1"))
    keep_picture(panel, "explore-dark")


def test_explorer_with_no_photos_and_a_server_that_refuses_and_then_hangs(lab, page, serve):
    requests = []

    def respond(handler):
        requests.append(handler.path)
        handler.answer(401, {}) if len(requests) == 1 else time.sleep(5)

    settings = f"al.Settings(llm='m', llm_base_url='{serve(respond)}/v1', llm_timeout=3)"
    lab(f"!mkdir empty\nal.explore(al.WorldAfford({settings}), 'empty')")
    panel = page.locator(".afford-explorer")
    expect(panel).to_contain_text("no photos here")
    expect(panel.locator("img")).to_be_hidden()
    type_into(panel, "Instruction", "I am thirsty")
    upload(panel, COFFEE)
    expect(panel).to_contain_text("HTTP 401")
    slide(panel)
    panel.get_by_text("Plan again").click()
    expect(panel).to_contain_text("No reply within 3 s")
    assert len(requests) == 2


def test_annotator(lab, page, tmp_path):
    folder = tmp_path / "photos"
    (folder / "damaged.jpg").write_bytes(COFFEE.read_bytes()[:9000])
    lab("al.annotate('photos')")
    panel, canvas = page.locator(".afford-annotator"), page.locator(".afford-canvas")

    def press(name):
        panel.get_by_role("button", name=name, exact=True).click()

    def saved():
        expect(panel).to_contain_text("Saved:")
        entries = read_annotations(folder).photos["coffee.jpg"]
        return {item.name: len(item.points) for item in entries[0].objects}

    expect(canvas).to_be_visible()
    type_into(panel, "Instruction", "I want to stir my coffee")
    press("SAM region")
    canvas.click(position={"x": 365, "y": 285})
    type_into(panel, "Name", "spoon")
    panel.get_by_label("Object").select_option(label="new")
    type_into(panel, "Name", "cup")
    press("Points")
    for x in (215, 225, 235):
        canvas.click(position={"x": x, "y": 280})
    expect(panel).to_contain_text("Working: SAM")  # all of that was done meanwhile
    assert saved()["spoon"] > 30 and saved()["cup"] == 3

    press("Erase")
    canvas.click(position={"x": 225, "y": 280})
    assert saved()["cup"] == 2
    expect(panel.locator("[name=reach]")).to_have_attribute("r", "6")
    expect(panel.locator(".legend")).to_have_text(f"spoon ({saved()['spoon']})cup (2)")
    keep_picture(panel, "annotate")
    press("Delete object")
    assert list(saved()) == ["spoon"]
    press("Undo")
    assert list(saved()) == ["spoon", "cup"]

    panel.get_by_label("Sample").select_option(label="new")
    type_into(panel, "Instruction", "I want to sit")
    panel.get_by_label("Nothing serves").check()
    press("Points")
    canvas.click()
    expect(panel).to_contain_text("Untick that first")
    go_dark(page)
    assert_light_text(panel.get_by_role("alert"))
    keep_picture(panel, "annotate-dark")
    press("Next")
    expect(panel).to_contain_text("cut off")
    expect(panel).to_contain_text("2 of 2 · 1 labelled")
    expect(panel.get_by_label("Nothing serves")).to_be_disabled()

    lab()
    expect(panel.get_by_label("Instruction")).to_have_value("I want to stir my coffee")
    stirring, sitting = al.load_dataset(folder)
    assert stirring.objects == ("spoon", "cup") and not sitting.truth().any()


def test_two_annotators_on_one_folder(lab, page, tmp_path):
    page.set_viewport_size({"width": 1024, "height": 1700})
    lab("al.annotate('photos')", "al.annotate('photos')")
    expect(page.locator(".afford-canvas:visible")).to_have_count(2)
    first, second = page.locator(".afford-annotator").all()
    for panel, text in ((first, "drink"), (second, "stir")):
        type_into(panel, "Instruction", text)
        panel.locator(".afford-canvas").click()
        expect(panel).to_contain_text("Saved:")
    first.get_by_role("button", name="Undo").click()
    expect(first).to_contain_text("Saved: 1 complete")
    assert [sample.instruction for sample in al.load_dataset(tmp_path / "photos")] == ["stir"]


def test_the_exported_page_shows_figures_and_asks_for_nothing(page, tmp_path):
    cells = [
        f"import afford_lib as al\nr = al.WorldAfford().predict({str(COFFEE)!r}, {NASTY!r})\nr",
        "al.plots.grounding(r)",
        "import ipywidgets, tqdm.auto\nlist(tqdm.auto.trange(2))\nipywidgets.IntSlider()",
        "import pandas\npandas.DataFrame({'a': [1, None]})",
    ]
    execute(write_notebook(tmp_path / "in.ipynb", *cells), tmp_path / "out.ipynb", {})
    address, requests = al.export_html(tmp_path / "out.ipynb").as_uri(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address, wait_until="networkidle")
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 99)") == [True] * 2
    assert all(
        alt[:7] in ("Heat ma", "Picture")
        for alt in page.evaluate("[...document.images].map(i => i.alt)")
    )
    text = page.inner_text("body")
    assert text.count("A live panel") == 1 and "NaN" not in text and "(act here)" in text
    assert page.locator("b").first.inner_text() == NASTY and not page.locator("script").count()
