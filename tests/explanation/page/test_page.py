"""The page, opened as a file in Chromium and in Firefox, and used by hand and by keyboard."""

import numpy as np
import onnx
import pytest
from support import floats, model, run

Keys = pytest.importorskip("selenium.webdriver").Keys


def test_failing_size_is_marked_and_the_nearest_one_mends_it(opened, pyramid):
    page = opened(pyramid, "1x3x33x32")

    assert page.text("#verdict .headline") == 'Fails at Add "join"'
    assert page.texts("#verdict .chip") == ["1", "4", "9", "8", "1", "4", "10", "8"]
    assert page.text(".box.failing b") == "Add"
    assert page.texts(".size") == ["32", "37"]

    page.click(".size")

    assert page.text("#verdict") == "Works" and not page.texts(".box.failing")
    assert page.output() == list(run(pyramid, x=floats(1, 3, 32, 32))[0].shape)


def test_one_click_mends_every_dim(opened, static_pyramid):
    page = opened(static_pyramid)
    page.set(height=33, width=41)

    assert page.text("#verdict .headline") == 'Fails even after reshape, at Add "join"'
    assert page.texts("#verdict .chip") == ["1", "4", "9", "11", "1", "4", "10", "12"]

    page.click(".closest")

    assert page.text("#verdict .headline") == "Needs reshape" and page.output() == [1, 4, 8, 10]


@pytest.mark.parametrize("text", ["3.5", "abc", "-4", ""])
def test_text_that_is_no_size_is_flagged_while_another_dim_fails(opened, pyramid, text):
    page = opened(pyramid)
    page.set(width=33, height=text)

    assert page.texts("#verdict .headline") == ["Give height a whole number", 'Fails at Add "join"']
    assert page.each("[aria-invalid=true]", "e.dataset.dim") == ["height"]
    assert not page.texts(".command")


def test_command_follows_the_sizes_and_is_copied_by_keyboard(opened, pyramid):
    page = opened(pyramid)
    page.set(height=48, width=16)
    command = page.text(".command")
    assert "--dim height=48 --dim width=16" in command

    page.press(Keys.TAB)
    assert page.has_focus(".copy")
    page.press(Keys.ENTER, Keys.TAB)
    assert page.has_focus(".command")

    page.browser.execute_async_script("setTimeout(arguments[0], 200)")
    page.type("#search", Keys.CONTROL + "v")
    assert page.text(".copy") == "Copied" and page.each("#search", "e.value") == [command]


def test_results_and_boxes_are_reached_by_keyboard(opened, pyramid):
    page = opened(pyramid)
    page.type("#search", "conv")

    page.press(Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert page.has_focus(".row:nth-child(2)") and page.each(".box.selected", "e.title") == ['Conv "down2"']

    page.script("document.getElementById('viewport').focus()")
    page.press(Keys.DOWN, Keys.DOWN, Keys.ENTER)
    assert page.has_focus(".box.selected") and page.each(".box.selected", "e.title") == ['Conv "down1"']


@pytest.mark.parametrize(
    "query, names",
    [
        ("[1, 2, 5, 5]", ["scores", "shares"]),
        ("1x2x4x5", ["k"]),
        ("2 5 4", ["q", "mixed"]),
        ("[batch, 2, seq, seq]", ["scores", "shares"]),
        ("softmax [1, 2", ["shares"]),
        ('Reshape "split"', ["parts"]),
    ],
)
def test_search_finds_shapes_and_nodes_as_the_page_writes_them(opened, attention, query, names):
    page = opened(attention)
    page.type("#search", query)
    assert page.texts(".tensor") == names


def test_search_finds_a_division_that_rounds_up(opened, pyramid):
    page = opened(pyramid)
    page.type("#search", page.texts(".box .expression")[1])
    assert page.texts(".tensor") == ["half"]


def test_rows_of_two_layers_show_their_whole_names(opened, attention, renamed):
    names = {old: f"/model/encoder/layer.{n}/attention/self/query/Add_output_0" for n, old in enumerate("qk")}
    page = opened(renamed(attention, names))
    assert set(names.values()) <= set(page.texts(".tensor"))
    assert not any(page.each(".tensor", "e.scrollWidth > e.clientWidth"))


def test_path_is_drawn_through_both_marked_branches(opened, voice):
    page = opened(voice, batch=1, samples=10)
    edges = page.edges()
    reached = {"input"}
    for _ in edges:
        reached |= {to for source, to in edges if source in reached}

    assert {'Conv "long"', 'Conv "short"', 'If "rate"', "y"} <= reached
    assert ['If "rate"', 'Conv "long"'] in edges and ['If "rate"', 'Conv "short"'] in edges
    assert page.texts(".frame") == ["then: cannot run", "else"]
    assert page.text("#verdict .headline") == "Works only on some paths"
    frame, box = page.boxes(".frame.failing")[0], page.boxes(".box.failing")[0]
    assert all(
        frame[low] < box[low] < box[high] < frame[high]
        for low, high in [("left", "right"), ("top", "bottom")]
    )


def test_branch_that_sizes_rule_out_is_marked(opened, forked):
    page = opened(forked, n=3)
    assert page.texts(".frame") == ["then: not taken", "else"]
    page.set(n=6)
    assert page.texts(".frame") == ["then", "else: not taken"]


def chain(length):
    layers = " ".join(f"t{n + 1} = MatMul (t{n}, w)" for n in range(length))
    text = f"(float[n, 2] t0) => (y) {{ {layers} s = Add (t{length}, t1) [last] y = Reshape (s, fours) }}"
    return model(text, w=floats(2, 2), fours=np.int64([-1, 4]))


def test_far_edge_has_a_label_at_each_end(opened):
    page = opened(chain(40))
    assert sorted(page.texts(".label")) == ["\u2191 MatMul", "\u2193 Add"]

    page.click(".label")
    assert page.text(".box.selected b") == "Add"


def test_diagram_fits_the_pane_and_keeps_its_place(opened):
    page = opened(chain(60), n=2)

    def middle():
        (pane,) = page.boxes("#viewport")
        gaps = [
            abs(box["top"] + box["height"] / 2 - pane["top"] - pane["height"] / 2)
            for box in page.boxes(".box")
        ]
        return gaps.index(min(gaps))

    page.script("document.getElementById('viewport').scrollTop = 1500")
    before = middle()
    for action in "#larger", "#larger", "#smaller", "#smaller", "#smaller":
        page.click(action)
        assert middle() == before > 10
    page.set(n=131)
    assert middle() == before and page.texts(".box.failing b") == ["Reshape"]

    page.click("#fit")
    (pane,) = page.boxes("#viewport")
    assert all(pane["top"] <= box["top"] and box["bottom"] <= pane["bottom"] for box in page.boxes(".box"))


def test_op_names_are_whole_at_any_size(opened):
    body = "a = GlobalAveragePool (x) b = HardSigmoid (a) c = Mul (x, b) y = InstanceNormalization (c, w, w)"
    page = opened(model(f"(float[n, 2, h, v] x) => (y) {{ {body} }}", w=floats(2)))
    page.set(n=10**6, h=10**9)

    assert {"GlobalAveragePool", "HardSigmoid", "InstanceNormalization"} <= set(
        page.texts(".box b, .box .aside")
    )
    is_cut = "e.scrollWidth > e.clientWidth || e.offsetLeft + e.offsetWidth > e.closest('.box').offsetWidth"
    assert not any(page.each(".box.op b, .box.op .aside", is_cut))


@pytest.mark.parametrize("width", [500, 800, 900, 1200])
def test_every_control_stays_in_a_narrow_window(opened, browser, width):
    size = browser.get_window_size()
    static = chain(200)
    static.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2
    static.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(np.int64([1, 4]), "fours"))
    try:
        browser.set_window_size(width, 700)
        page = opened(static)
        inner = page.script("return document.documentElement.clientWidth")
        assert inner <= width and page.script("return document.documentElement.scrollWidth") <= inner
        assert all(box["right"] <= inner for box in page.boxes(".bar button, .bar input, .bar select, .copy"))
        assert not any(page.each("aside", "e.scrollWidth > e.clientWidth"))
    finally:
        browser.set_window_size(size["width"], size["height"])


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

    page.click(".row")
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
    assert page.texts(".field .name") == ["batch", names["seq"] if names["seq"].isidentifier() else "seq"]
    assert len(page.texts("script")) == 2 and not page.texts("img")


def test_large_model_is_drawn_a_part_at_a_time(opened):
    layers = " ".join(f"t{n + 1} = MatMul (t{n}, w)" for n in range(3000))
    text = f"(float[n, 2] t0) => (y) {{ {layers} [last] y = Reshape (t3000, fours) }}"
    page = opened(model(text, w=floats(2, 2), fours=np.int64([-1, 4])), n=2)
    assert len(page.texts(".box")) < 200 and len(page.texts(".row")) < 200

    page.click("#later")
    assert page.texts(".label") == ["\u2191 MatMul", "\u2193 MatMul"]

    page.set(n=3)
    page.click(".failing-node")
    assert page.text(".box.failing b") == "Reshape"


def test_model_with_no_dims_and_no_nodes_opens(opened):
    page = opened(model("(float x) => (float x) {}"))
    assert page.texts(".box b") == ["x", "x"] and page.text("#verdict") == "Works"
