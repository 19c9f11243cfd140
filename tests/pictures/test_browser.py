"""Pictures, pages and the widget in headless Chromium, from local files."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import ppl

# Stands where Jupyter would: it hands the widget's script its state, and passes messages back.
HOST = """
async ([source, state]) => {
  const listeners = {};
  const model = {
    get: (key) => state[key],
    on: (event, listener) => (listeners[event] = listener),
    send: async (message) => {
      for (const [key, value] of Object.entries(await toPython(message))) {
        if (state[key] !== value) {
          state[key] = value;
          listeners[`change:${key}`]();
        }
      }
    },
  };
  const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  (await import(url)).default.render({ model, el: document.querySelector("main") });
}
"""

# Whatever sticks out of its card or the picture, or lies on something else.
FAULTS = """
() => {
  const box = (element) => element.getBoundingClientRect();
  const meet = (a, b, slack) =>
    Math.min(a.right, b.right) > Math.max(a.left, b.left) &&
    Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + slack;
  const holds = (a, b) =>
    a.left <= b.left && b.right <= a.right && a.top <= b.top && b.bottom <= a.bottom;
  const all = (selector) => [...document.querySelectorAll(selector)];
  const [texts, frames] = [all("text"), all("[data-card] > rect:first-child")];
  const bars = all("[data-card] > g > rect");
  const faults = [];
  for (const text of texts) {
    const frame = text.closest("[data-card]")?.querySelector("rect") ?? text.closest("svg");
    if (!holds(box(frame), box(text))) faults.push(`${text.textContent} sticks out`);
    for (const other of [...texts, ...bars])
      if (other !== text && meet(box(text), box(other), 1))
        faults.push(`${text.textContent} overlaps`);
  }
  for (const frame of frames) {
    if (!holds(box(frame.closest("svg")), box(frame))) faults.push("a card is cut off");
    if (frames.some((other) => other !== frame && meet(box(frame), box(other), 0)))
      faults.push("cards overlap");
  }
  return texts.length ? faults : ["no text"];
}
"""


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = os.environ.get("PPL_BROWSER") or next(filter(None, map(shutil.which, names)), None)
    if not program:
        pytest.skip("Chromium is not on the PATH, and PPL_BROWSER is not set")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        yield page
        assert faults == []
        assert page.evaluate("window.ran") is None
        assert page.locator("img").count() == 0


def test_pointing_at_a_node_shows_its_table(page, hostile, tmp_path):
    hostile.draw(output=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.title() == "</title><script>window.ran = 1</script>"
    tables = page.locator("[data-table]:visible")
    expect(tables).to_have_count(0)
    page.locator("[data-card='1']").hover()
    expect(tables.locator("tbody tr").first.locator("td")).to_have_text(
        ["<script>", "0.9", "0.1", "0"]
    )
    expect(tables).to_be_in_viewport(ratio=1)
    page.mouse.move(0, 0)
    expect(tables).to_have_count(0)
    page.keyboard.press("Tab")
    expect(tables.locator("th")).to_have_text(["<script>", "a & b"])


def test_clicking_a_level_updates_every_bar(page, hostile, tmp_path):
    widget = hostile.explore()
    cause, effect = hostile.variables

    def state():
        return widget.get_state(["_picture", "_problem"])

    def receive(message):
        widget._handle_custom_msg(json.loads(json.dumps(message)), [])
        return state()

    def level(card, at):
        return page.locator(f"[data-card='{card}'] [data-level='{at}']")

    (tmp_path / "host.html").write_text(f"<style>{widget._css}</style><main></main>")
    page.goto((tmp_path / "host.html").as_uri())
    page.expose_function("toPython", receive)
    page.evaluate(HOST, [widget._esm, state()])
    expect(level(0, 0)).to_have_text("<script>25.0%was 25.0%")
    place = level(1, 0).bounding_box()

    level(0, 0).click()
    expect(level(1, 0)).to_have_text("</text></svg>90.0%was 37.5%")
    assert widget.given == {cause: "<script>"}
    assert level(1, 0).bounding_box()["x"] == place["x"]

    level(1, 2).click()
    expect(page.get_by_role("alert")).to_contain_text("probability 0")
    assert widget.given == {cause: "<script>"}

    level(0, 0).click()
    expect(page.get_by_role("alert")).to_be_hidden()
    level(1, 0).click()
    expect(level(0, 0)).to_have_text("<script>60.0%was 25.0%")  # 0.25 * 0.9 / 0.375

    level(1, 0).click(modifiers=["Shift"])
    expect(level(0, 0)).to_have_text("<script>25.0%was 25.0%")
    assert (widget.given, widget.do) == ({}, {effect: "</text></svg>"})

    page.get_by_role("button", name="Clear").click()
    expect(level(1, 0)).to_have_text("</text></svg>37.5%was 37.5%")
    level(0, 1).press("Space")
    expect(level(1, 0)).to_contain_text("20.0%")


def faults_in(page, picture, folder):
    (folder / "shown.html").write_text(picture._repr_html_(), "utf-8-sig")
    page.set_viewport_size({"width": 4000, "height": 3000})
    page.goto((folder / "shown.html").as_uri())
    return page.evaluate(FAULTS)


def test_nothing_overlaps_in_small_pictures(page, car, hostile, models, tmp_path):
    name, level = "Wide" * 40, "WM" * 60
    wide = ppl.parse(f"var {name} : {{{level}, b}}; {name} ~ uniform")
    for picture in (
        car.draw("P(SparkPlugs = Fault | Start = No, do(FuelMeter = Half))"),
        hostile.draw("P(*)"),
        wide.draw(f"P({name} | {name} = {level})"),
        ppl.load(models / "smoking.ppl").draw("MAP(* | Smokes[1] or Smokes[2] or Cancer[3])"),
    ):
        assert faults_in(page, picture, tmp_path) == []


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("alarm", "P(HYPOVOLEMIA | BP = LOW, CVP = HIGH, do(HR = HIGH))"),
        ("hepar2", "P(Cirrhosis | jaundice = present, alcoholism = present)"),
        ("hepar2", None),
    ],
)
def test_nothing_overlaps_in_real_networks(page, corpus, tmp_path, name, query):
    picture = ppl.load(corpus / f"networks/{name}.bif.gz").draw(query)
    assert faults_in(page, picture, tmp_path) == []
