import csv
import http.client
import shlex
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import browser as driving
import numpy as np
import pricers
import pytest
from browser import drawn, set_value, visit

import feynkac


@pytest.fixture(scope="module")
def browser():
    with driving.chromium() as browser:
        yield browser


@pytest.fixture
def serve():
    started = []
    yield lambda model, **options: started.append(feynkac.explore(model, **options)) or started[-1]
    for each in started:
        each.stop()


def command_of(page, having):
    shown = page.get_by_text("feynkac plot").filter(has_text=having)
    return shlex.split(shown.inner_text())[1:]


def test_a_curve_follows_its_widgets_and_can_be_checked_pinned_and_saved(browser, serve, run, tmp_path):
    explorer, requests = serve(feynkac.load_model("black-scholes"), name="black-scholes"), []
    page = visit(browser, explorer.url, on_request=lambda request: requests.append(request.url))
    page.get_by_role("button", name="Pin", exact=True).click()
    page.get_by_role("textbox").nth(2).fill("0.25")
    page.keyboard.press("Tab")
    set_value(page, "number t", 0.5)
    command_of(page, "--at t=0.5 --at vol=0.25")
    curve = drawn(page, "curve")
    truth = [pricers.european("put", x, 1, 0.5, 0, 0, 0.25) for x in curve["x"][::30]]
    assert curve["y"][::30] == pytest.approx(truth, abs=1e-5)

    page.get_by_role("button", name="Check by simulation").click()
    assert run(*command_of(page, "--compare simulate")).status == 0
    assert (tmp_path / "view.png").exists()
    points = drawn(page, "simulated")
    assert points["y"] == pytest.approx(np.interp(points["x"], curve["x"], curve["y"]), abs=1e-3)
    assert len(points["y"]) == 12

    with page.expect_download() as table:
        page.get_by_role("button", name="Save CSV").click()
    rows = list(csv.DictReader(table.value.path().read_text().splitlines()))
    assert [float(row["u"]) for row in rows] == curve["y"] != [float(row["u at the centre"]) for row in rows]
    with page.expect_download() as picture:
        page.get_by_role("button", name="Save PNG").click()
    assert picture.value.path().read_bytes().startswith(b"\x89PNG")
    assert all(url.startswith((explorer.url, "blob:", "data:")) for url in requests)


def test_arrays_log_scales_maps_and_markup_on_a_narrow_screen(browser, serve, plain):
    page = visit(browser, serve(plain).url, width=400)
    assert page.get_by_text("<script>alert(1)</script> & more").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    set_value(page, "slider b", 0.25)
    command_of(page, "b=0.7071")
    set_value(page, "number c", 7)
    command_of(page, "--at c=1.0")
    set_value(page, "part c", "c_1")
    page.get_by_text("c_1 (0 to 1)").wait_for()
    set_value(page, "number c", 0.25)
    command_of(page, "--at c_0=1.0 --at c_1=0.25")
    curve = drawn(page, "curve")
    assert curve["y"] == pytest.approx(10_000 + 1.5 * 0.7071 + 1.5 + np.array(curve["x"]), abs=0.02)

    page.get_by_label("And over").select_option("b")
    page.get_by_label("Derivative in").select_option("a")
    command_of(page, "--over x,b --derivative a")
    labels = drawn(page, "labels")
    assert len(labels["text"]) > 3
    assert list(map(float, labels["text"])) == pytest.approx(labels["y"], abs=0.05)


@pytest.mark.usefixtures("hasty_validation")
@pytest.mark.slow
def test_walls_dates_and_many_inputs(browser, serve):
    many = {f"p{index}": [0, 1] for index in range(148)}
    problem = feynkac.Problem(
        time=[0, 1],
        state={"x": [0, 1]},
        parameters=many,
        diffusion="0.3",
        initial="x + p147",
        inside="x < 0.75",
        boundary="0",
        events=[{"t": "[0.25, 0.5]", "pay": "1"}],
    )
    page = visit(browser, serve(feynkac.train(problem, steps=2, recipe="paper", q=1, batch=16)).url)
    walls = drawn(page, "walls")
    assert [*walls["start"], *walls["end"]] == pytest.approx([0.75, 1], abs=0.003)
    page.get_by_label("Inputs").select_option(index=14)
    page.get_by_text("p147 (0 to 1)").wait_for()
    set_value(page, "number p147", 0.1)
    page.get_by_label("Over", exact=True).select_option("t")
    command_of(page, "--over t --at p147=0.1")
    assert drawn(page, "dates")["at"] == [0.25, 0.5]


def status_of(url, path="/", **headers):
    assert url.startswith("http://127.0.0.1:")
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request("GET", path, headers=headers)
    return connection.getresponse().status


def test_only_its_own_page_is_answered(serve, plain):
    explorer = serve(plain)
    assert explorer.url in explorer._repr_html_()
    assert status_of(explorer.url) == status_of(explorer.url, Origin=explorer.url[:-1]) == 200
    assert status_of(explorer.url, Host="example.org") == 404
    assert status_of(explorer.url, "/autoload.js?bokeh-autoload-element=1") == 404
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert status_of(explorer.url, "/ws", Origin=explorer.url[:-1], **upgrade) == 426
    for origin in ("http://example.org", "http://127.0.0.1:1", "null"):
        assert status_of(explorer.url, "/ws", Origin=origin, **upgrade) == 404


def test_a_busy_port_and_a_bad_model_are_named(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = run("explore", "asian", "--port", taken.getsockname()[1], "--no-browser")
    assert (outcome.status, "cannot listen on port" in outcome.err) == (2, True)
    assert "is a problem, not a model" in run("explore", "black-scholes-put").err


def test_the_command_serves_until_ctrl_c():
    words = [sys.executable, "-m", "feynkac", "explore", "black-scholes", "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert status_of(process.stdout.readline().strip()) == 200
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1], process.returncode) == ("Press Ctrl-C to stop.\n", 0)
        finally:
            process.kill()


@pytest.mark.usefixtures("hasty_validation")
@pytest.mark.slow
def test_one_of_several_outputs_is_chosen(browser, serve):
    problem = feynkac.Problem(time=[0, 1], state={"x": [0, 1]}, diffusion=0.1, initial="[x, 5 - x]")
    page = visit(browser, serve(feynkac.train(problem, steps=64)).url)
    set_value(page, "Output", "u_1")
    command_of(page, "--of 1")
    curve = drawn(page, "curve")
    assert curve["y"] == pytest.approx(5 - np.array(curve["x"]), abs=1e-2)
