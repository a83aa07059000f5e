"""The panels in real JupyterLab, and the exported page, in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import COFFEE, NASTY, SAMPLE, wait_for, write_notebook
from playwright.sync_api import expect, sync_playwright

import afford_lib as al
from afford_lib.experiments.execution import execute

pytestmark = pytest.mark.real
expect.set_options(timeout=180_000)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page():
    browsers = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, browsers)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser.new_page(viewport={"width": 1300, "height": 1150})
        browser.close()


@pytest.fixture
def lab(tmp_path, page):
    """Opens a one-cell notebook in JupyterLab, and runs it."""
    folders = {
        f"JUPYTER{n}_DIR": str(tmp_path / n) for n in ("_RUNTIME", "_CONFIG", "LAB_WORKSPACES")
    }
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        *("--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders)

    def run(source):
        if not (tmp_path / "panel.ipynb").exists():
            write_notebook(tmp_path / "panel.ipynb", source)
        info = wait_for(
            lambda: [
                p.read_text() for p in tmp_path.glob("_RUNTIME/jpserver-*.json") if p.stat().st_size
            ]
        )
        address = json.loads(info[0])
        page.goto(f"{address['url']}lab/tree/panel.ipynb?reset&token={address['token']}")
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        page.wait_for_function(f"{kernel}?.status === 'idle'", timeout=120_000)
        page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")

    yield run
    server.terminate()
    server.wait(60)


def type_into(panel, label, text):
    panel.get_by_label(label, exact=True).fill(text)
    panel.get_by_label(label, exact=True).press("Enter")


def keep_picture(panel, name):
    """`make screenshots` refreshes the pictures in the docs."""
    if folder := os.environ.get("AFFORD_SCREENSHOTS"):
        panel.page.wait_for_timeout(1500)
        panel.screenshot(path=f"{folder}/{name}.jpg", quality=85)


def test_explorer(lab, page, tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(COFFEE, tmp_path / "photos")
    lab("import afford_lib as al\nal.explore(al.WorldAfford(), 'photos')")
    panel = page.locator(".afford-explorer")
    expect(panel).to_contain_text("Type an instruction")
    type_into(panel, "Instruction", "I am thirsty")
    expect(panel).to_contain_text("Chosen (green): cup")

    panel.locator("textarea").first.fill("nonsense")
    panel.get_by_text("Use this plan").click()
    expect(panel).to_contain_text("Plan line 1")
    panel.locator("textarea").first.fill("grip: cup: handle\nscoop: spoon: bowl")
    panel.get_by_text("Use this plan").click()
    expect(panel).to_contain_text("scoop spoon (bowl)")
    keep_picture(panel, "explore")
    code = panel.get_by_label("As code").input_value()
    assert "al.Plan.parse('grip: cup: handle\\nscoop: spoon: bowl')" in code

    handle = panel.locator(".noUi-handle")
    handle.hover()
    page.mouse.down()
    page.mouse.move(1250, handle.bounding_box()["y"], steps=3)
    expect(panel).to_contain_text("Not found")  # while the mouse is still down
    page.mouse.up()

    with page.expect_file_chooser() as chooser:
        panel.get_by_text("Upload").click()
    chooser.value.set_files(SAMPLE / "scenes/images/cat.jpg")
    expect(panel.get_by_label("As code")).to_have_value(re.compile(r"threshold=1.*uploads/cat-"))


def test_annotator(lab, page, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    shutil.copy(COFFEE, folder)
    source = "import afford_lib as al\nal.annotate('photos')"
    lab(source)
    panel, canvas = page.locator(".afford-annotator"), page.locator(".afford-canvas")
    expect(canvas).to_be_visible()
    type_into(panel, "Instruction", "I want to stir my coffee")
    type_into(panel, "Name", "cup")
    for x, y in ((215, 285), (228, 262), (238, 246)):
        canvas.click(position={"x": x, "y": y})
    expect(panel).to_contain_text("Saved: 1 complete")
    panel.get_by_label("Object").select_option(label="new")
    expect(panel.get_by_label("Name")).to_have_value("")
    type_into(panel, "Name", "spoon")
    canvas.click(position={"x": 412, "y": 90})
    wait_for(lambda: "cup;spoon" in (folder / "samples.csv").read_text())
    keep_picture(panel, "annotate")

    page.on("dialog", lambda dialog: dialog.accept())
    lab(source)
    expect(panel.get_by_label("Instruction")).to_have_value("I want to stir my coffee")
    expect(panel.get_by_label("Name")).to_have_value("cup")
    (sample,) = al.load_dataset(folder)
    assert min(sample.truth()[90, 412], sample.truth()[262, 228]) > 0.95 > sample.truth()[50, 50]


def test_the_exported_page_shows_figures_and_asks_for_nothing(page, tmp_path):
    cells = [
        f"import afford_lib as al\nr = al.WorldAfford().predict({str(COFFEE)!r}, {NASTY!r})\nr",
        "al.plots.grounding(r)",
        "import ipywidgets\nipywidgets.IntSlider()",
    ]
    execute(write_notebook(tmp_path / "in.ipynb", *cells), tmp_path / "out.ipynb", {})
    address, requests = al.export_html(tmp_path / "out.ipynb").as_uri(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address, wait_until="networkidle")
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 99)") == [True] * 2
    assert page.locator("b").first.inner_text() == NASTY and not page.locator("script").count()
