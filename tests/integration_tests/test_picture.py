"""The picture of a search, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.display.picture import draw
from tests.scripted import play, solution, tokens_of

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
HOSTILE = '<script>document.title="run"</script><img src=x> "{{ 7*7 }}" </h1> [red]\x1b[2J'
AS_TEXT = HOSTILE.replace("\x1b", r"\x1b")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield browser.new_page(offline=True)


@pytest.fixture
def picture():
    options = Options(preset="paper", n=3, stage1_tokens=5, k_hard=1, branch_factor=2)
    scripts = {
        (0,): tokens_of([(f"{HOSTILE}\n", 4, 0.8), ("never reached", 4, 1)]),
        (1,): solution([0.5, 1], 3, step_length=4),
        (2,): solution([0.2, 1], 4, step_length=4),
        (0, 0): tokens_of([(r"So \boxed{<b>7</b>}", 3, 0.95)]),
        (0, 1): solution([0.3, 1, 1], 9),
    }
    return draw(HOSTILE, Plan.of(options), *play(Plan.of(options).strategy(), scripts))


def test_the_lanes_show_what_became_of_each_branch_and_why(page, picture):
    page.set_content(picture.html)
    expect(page.locator(".lane > span:first-child")).to_have_text(["1", "1.1", "1.2", "2", "3"])
    fates = ["forked", "winner, answer: <b>7</b>", "cannot change the answer", "pruned", "pruned"]
    expect(page.locator(".fate")).to_contain_text(fates)
    expect(page.locator("#indicator")).to_contain_text("100%, so hard")
    parent, fork = (page.locator(".lane").nth(index).locator(".step") for index in (0, 1))
    end, start = parent.last.bounding_box(), fork.first.bounding_box()
    assert start["x"] == pytest.approx(end["x"] + end["width"], abs=1)
    steps = page.locator(".step:not(.unscored)")
    colours = steps.evaluate_all("all => all.map(step => getComputedStyle(step).backgroundColor)")
    assert len({colours[0], colours[1], colours[3], colours[4]}) == 4


@pytest.mark.parametrize("in_notebook", [False, True])
def test_a_click_shows_a_step_and_all_text_stays_text(page, picture, in_notebook):
    page.set_content(picture._repr_html_() if in_notebook else picture.html)
    view = page.frame_locator("iframe") if in_notebook else page
    expect(view.locator("h1")).to_have_text(AS_TEXT)
    expect(view.locator("script, img, b")).to_have_count(0)
    expect(view.locator("[popover]:visible")).to_have_count(0)
    view.locator(".step").first.click()
    expect(view.locator("[popover]:visible")).to_contain_text(f"score 0.80{AS_TEXT}")


@pytest.mark.parametrize(
    "settings", [{}, {"strategy": "beam_search"}, {"optimize": "tokens"}, {"timeout": 1e-9}]
)
def test_a_reasoner_draws_any_search(page, reasoner, settings):
    page.set_content(reasoner.draw_search("Сколько будет 1 + 1?", **settings).html)
    expect(page.locator("h1")).to_have_text("Сколько будет 1 + 1?")
    expect(page.locator(".lane")).to_have_count(3)
    expect(page.locator(".winner")).to_have_count(0)


def test_the_command_saves_a_picture_or_says_at_once_why_not(page, throw, tiny, tmp_path):
    solve = "solve", "One and one?", "--model", tiny, "--max-tokens", 4, "--json", "--html"
    _, out, _ = throw(*solve, file := tmp_path / "new" / "search.html")
    page.goto(file.as_uri())
    expect(page.locator("dl")).to_contain_text(f"{json.loads(out)['policy_tokens']} tokens")
    code, _, err = throw(*solve, file / "search.html")
    assert (code, "Loading" in err, "search.html" in err) == (1, False, True)
