"""The page, in headless Chromium."""

import shutil

import numpy as np
import pytest
from support import floats, model, run

import shapewright as sw

webdriver = pytest.importorskip("selenium.webdriver")

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
DRIVER = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (BROWSER and DRIVER), reason="needs Chromium and chromedriver")

FLAGS = [
    "--headless=new",
    "--no-sandbox",  # Chromium refuses to start as root with it, as in a container
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1560,940",
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path given, selenium looks for nothing and downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


class Page:
    def __init__(self, browser):
        self.script = browser.execute_script
        self._browser = browser

    def texts(self, selector):
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def click(self, selector):
        self._browser.find_element("css selector", selector).click()

    def type(self, selector, text):
        field = self._browser.find_element("css selector", selector)
        field.clear()
        field.send_keys(str(text))

    def set(self, **sizes):
        for name, size in sizes.items():
            self.type(f'input[data-dim="{name}"]', size)

    def output(self):
        return [int(size) for size in self.texts("#outputs .chip")]

    def cost(self, index):
        return int(self.script("return document.querySelectorAll('.number')[arguments[0]].title", index))


@pytest.fixture
def opened(browser, tmp_path):
    def open_page(proto, inputs=None, **dims):
        sw.explain(proto, inputs, dims=dims).save_html(tmp_path / "page.html")
        browser.get((tmp_path / "page.html").as_uri())
        return Page(browser)

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_failing_size_is_marked_and_the_nearest_one_mends_it(opened, pyramid):
    page = opened(pyramid, "1x3x33x32")

    assert page.text("#verdict .headline") == 'Fails at Add "join"'
    assert page.texts("#verdict .chip") == ["1", "4", "9", "8", "1", "4", "10", "8"]
    assert page.text(".box.failing b") == "Add"
    assert page.texts(".size") == ["32", "37"]

    page.click(".size")

    assert page.text("#verdict") == "Works" and not page.texts(".box.failing")
    assert page.output() == list(run(pyramid, x=floats(1, 3, 32, 32))[0].shape)


def test_typing_updates_the_verdict_the_shapes_and_the_costs(opened, pyramid):
    page = opened(pyramid)
    page.set(batch=2, width=16)

    for height in (3, 5, 9, 13, 20):
        page.set(height=height)
        said = sw.explain(pyramid, f"2,3,{height},16").to_dict()
        assert (page.text("#verdict") == "Works") == said["size"]["works"]
        if said["size"]["works"]:
            assert page.output() == list(run(pyramid, x=floats(2, 3, height, 16))[0].shape)
            assert page.cost(1) == said["costs"]["multiply_adds"]["value"]
            assert page.cost(2) == said["costs"]["peak_activation_bytes"]["value"]


def test_text_that_is_no_size_is_flagged(opened, pyramid):
    page = opened(pyramid)
    page.set(height="3.5")
    assert page.text("#verdict") == "Give height a whole number"


def test_far_bound_is_offered_and_shape_arithmetic_is_hidden(opened, embedder):
    page = opened(embedder)
    page.set(seq=100_000)

    assert page.texts(".size") == ["16"]
    assert sorted(page.texts(".box.op b")) == ["Add", "Mul", "Slice"]


def test_numbers_beyond_a_float_stay_exact(opened, pyramid):
    page = opened(pyramid)
    page.set(height=2**62 + 8)
    assert page.output()[2] == 2**60 + 2


def test_division_rounds_down_below_zero(opened, pyramid):
    pairs = [(-7, 2), (7, -2), (-8, 2), (-7, -2), (7, 2)]
    script = "return arguments[0].map(([a, b]) => Number(floorDivide(BigInt(a), BigInt(b))))"
    assert opened(pyramid).script(script, pairs) == [a // b for a, b in pairs]


def test_static_model_shows_where_its_dims_go_and_what_bakes_them(opened, attention):
    page = opened(attention)
    colours = page.script(
        "return [...document.querySelectorAll('.field .name')].map(e => getComputedStyle(e).color)"
    )

    assert page.texts(".box.baked b") == ["Reshape"] * 2
    assert page.texts(".badge") == ["bakes batch, seq"] * 2
    assert "[batch, 2, seq, seq]" in page.texts(".box .expression")
    assert len(set(colours)) == 2

    page.set(batch=3)

    assert page.text("#verdict .headline") == "Needs reshape" and page.output() == [3, 5, 8]


def test_table_is_searchable_and_leads_to_the_diagram(opened, embedder):
    page = opened(embedder)
    assert "length" not in page.texts(".tensor")

    page.type("#search", "SHAPE int64")
    assert page.texts(".tensor") == ["length"]

    page.click("#rows tr")
    assert page.text(".box.selected b") == "Slice"

    page.click(".box.selected")
    assert {"length", "table", "positions"} <= set(page.texts(".tensor"))


@pytest.mark.parametrize(
    "names",
    [
        {
            "x": "serving_default/入力 é,a=b:0",
            "y": "[/bold] 出力:0",
            "place": "a\"b'c\\",
            "seq": "seq (len)*",
        },
        {
            "x": "</script><script>document.title = 'ran'</script>",
            "y": "<img src=x onerror=\"document.title = 'ran'\">",
            "place": "<!--<script> $data ${script}",
            "seq": "__proto__",
        },
    ],
)
def test_names_stay_text(opened, embedder, renamed, saved, names):
    page = opened(saved(renamed(embedder, names), "<b>&amp;.onnx"), **{names["seq"]: 20})

    assert page.text("h1") == "<b>&amp;.onnx" and page.script("return document.title") != "ran"
    assert names["x"] in page.texts(".box.input b") and page.texts(".box.output b") == [names["y"]]
    assert page.text("#verdict .headline") == f'Fails at Add "{names["place"]}"'
    assert page.texts(".field .name") == ["batch", names["seq"]]
    assert len(page.texts("script")) == 2 and not page.texts("img")


def test_large_model_is_drawn_a_part_at_a_time(opened):
    layers = " ".join(f"t{n + 1} = MatMul (t{n}, w)" for n in range(3000))
    text = f"(float[n, 2] t0) => (y) {{ {layers} [last] y = Reshape (t3000, fours) }}"
    page = opened(model(text, w=floats(2, 2), fours=np.int64([-1, 4])), n=2)
    assert len(page.texts(".box")) < 200 and len(page.texts("#rows tr")) < 200

    page.click("#later")
    assert page.texts(".label") == ["\u2191 MatMul"]

    page.set(n=3)
    assert page.text(".box.failing b") == "Reshape"


def test_model_with_no_dims_and_no_nodes_opens(opened):
    page = opened(model("(float x) => (float x) {}"))
    assert page.texts(".box b") == ["x", "x"] and page.text("#verdict") == "Works"
