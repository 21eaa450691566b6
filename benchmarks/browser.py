"""A headless browser on the page of `explore`."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

# A chart that was replaced may linger in the document, so the latest model of a name counts.
NAMED = "name => [...Bokeh.documents[0].all_models].filter(model => model.name == name).at(-1)"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def visit(browser, url, width=1280, on_request=None):
    page = browser.new_page(viewport={"width": width, "height": 760})
    page.set_default_timeout(60_000)
    if on_request:
        page.on("request", on_request)
    page.goto(url)
    page.get_by_text("feynkac plot").wait_for()
    return page


def set_value(page, name, value):
    page.evaluate(f"([name, value]) => {{ ({NAMED})(name).value = value }}", [name, value])


def drawn(page, name):
    """The columns of one of the chart's sources."""
    columns = f"Object.entries(({NAMED})(name).data).map(([key, cells]) => [key, Array.from(cells)])"
    return dict(page.evaluate(f"name => {columns}", name))


def redraw_seconds(page, slider, source, share):
    """From a move of the slider until the frame after the new data came has been painted."""
    script = f"""async ([slider, source, share]) => {{
        const named = {NAMED}, changed = named(source).properties.data.change, start = performance.now()
        await new Promise(done => {{
            const seen = () => {{ changed.disconnect(seen); requestAnimationFrame(() => requestAnimationFrame(done)) }}
            changed.connect(seen)
            named(slider).value = share
        }})
        return (performance.now() - start) / 1000
    }}"""
    return page.evaluate(script, [f"slider {slider}", source, share])
