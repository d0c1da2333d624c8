"""The site in real Chromium, opened from a folder: nox -s browser"""

import shutil

import pytest
from fake_results import (
    REPROS,
    UNSCALE,
    cell,
    header,
    measured,
    published,
    script_with,
    ways_to_ask,
    with_emulated_lane,
)
from replay import REAL_RELEASES

import torch_repro
from torch_repro._intake.facts import reported_error
from torch_repro._known import matching
from torch_repro._results.folder import ResultsFolder
from torch_repro._table.publish import publish

pytestmark = pytest.mark.browser

NASTY = (
    """<img src=x onerror="document.title='hacked'"> a | b </pre><script>alert(1)</script> &amp;"""
)
NASTY_SCRIPT = f"""\
# /// script
# [tool.torch-repro]
# title = "<b>Odd</b> | one"
# source = "javascript:alert(1)"
# ///
text = '''{NASTY}'''
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    folder = measured(root / "results")
    folder.add_cells("odd #1?", header(NASTY_SCRIPT), [cell("2.0.0", f"ValueError: {NASTY}")])
    for name, kinds in (("a", "Float but found Half"), ("b", "Half but found Float")):
        bug = cell("2.1.0", f"RuntimeError: expected kind {kinds}")
        other = "OSError: a zebra got in the way" if name == "b" else "passes"
        folder.add_cells(name, header(), [cell("2.0.1", other), bug])
    name = "weight_norm_half"
    folder.add_cells(name, folder.read().repros[name].header, [cell("1.12.0", workaround=True)])
    publish(folder.path, root / "under a/path")
    return (root / "under a/path/index.html").as_uri()


@pytest.fixture(scope="module")
def real_site(tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    publish(REPROS.parent / "results", out, repository="https://example.test/owner/table")
    return out


@pytest.fixture(scope="module")
def emulated_site(tmp_path_factory):
    root = tmp_path_factory.mktemp("emulated")
    results = with_emulated_lane(root / "results").path
    publish(results, root / "site", repository="https://example.test/owner/table")
    return (root / "site").as_uri()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        own = shutil.which("google-chrome") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=own)


@pytest.fixture
def page(browser, site):
    page, trouble = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("requestfailed", lambda request: trouble.append(request.url))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    page.goto(site)
    yield page
    page.close()
    assert trouble == []


def follow(page, link):
    """A click returns before the next page's scripts have run."""
    with page.expect_navigation():
        page.click(link)


def shown(page):
    return page.locator("article:not([hidden]) h2").all_text_contents()


def matches(page, queries):
    """For each query, the rows shown: a title, and whether it is an exact match.

    One trip to the browser keeps hundreds of queries quick.
    """
    return page.evaluate(
        """queries => queries.map(query => {
            const box = document.querySelector("#search");
            box.value = query;
            box.dispatchEvent(new Event("input"));
            return [...document.querySelectorAll("article:not([hidden])")].map(row => [
                row.querySelector("h2").textContent, !row.querySelector(".matched b").textContent,
            ]);
        })""",
        queries,
    )


def exact_matches(page, queries):
    return [[title for title, is_exact in rows if is_exact] for rows in matches(page, queries)]


def test_the_search_agrees_with_known(page, real_site):
    """The site also shows weaker matches, which `known` leaves out if it has better ones."""
    page.goto((real_site / "index.html").as_uri())
    rows = published().rows
    queries = sorted({query for row in rows for query in ways_to_ask(row)})
    queries += ["Segmentation fault (core dumped)", "Weights only load failed", "giraffe"]
    for query, on_site in zip(queries, matches(page, queries), strict=True):
        found, _ = matching.search(rows, query, reported_error(query))
        listed, titles = {row.title for row in found}, [title for title, _ in on_site]
        assert listed <= set(titles), query
        # The site ignores an exception's type, so its first row may share only the message.
        alike = {
            row.title
            for row in rows
            for own in row.failures
            if own.message and own.message in query
        }
        assert listed | alike >= set(titles[:1]), query


def test_every_published_row_is_found_by_its_title_and_each_wording(page, real_site):
    page.goto((real_site / "index.html").as_uri())
    for row in published().rows:
        queries = ways_to_ask(row)
        found = exact_matches(page, queries)
        assert found[0][0] == row.title
        assert [
            q for q, titles in zip(queries, found, strict=True) if row.title not in titles
        ] == []
    page.fill("#search", "Unsupported global")
    assert "torch.load refuses a checkpoint that holds a NumPy scalar" in shown(page)


def test_spaces_later_lines_colours_and_addresses_do_not_hide_a_row(page, tmp_path):
    folder = ResultsFolder(tmp_path / "results")
    error = "RuntimeError: \nIt is wrong.\nArguments for call are not valid."
    folder.add_cells("a", header(script_with(title="Scripting  fails")), [cell("1.0.0", error)])
    folder.add_cells("b", header(), [cell("1.0.0", "ValueError: see <address> on x.pt now")])
    folder.add_cells("c", header(), [cell("1.0.0", "KeyError: <weakref at 0x7fa1>")])
    publish(folder.path, tmp_path / "site")
    page.goto((tmp_path / "site/index.html").as_uri())
    queries = ["Scripting  fails", "Scripting fails", "Arguments for call are not valid."]
    assert exact_matches(page, queries) == [["Scripting  fails"]] * 3
    pasted = "ValueError: \x1b[1msee\x1b[0m https://example.test/a on /home/ann/x.pt now"
    assert exact_matches(page, [pasted]) == [["b"]]
    assert exact_matches(page, ["KeyError: <weakref at 0x7fb2>"]) == [["c"]]


@pytest.mark.parametrize(("old", "new"), [("2.5.1", "2.6.0"), ("1.7.0", "2.16.0")])
def test_an_upgrade_reads_as_it_does_in_known(page, real_site, old, new):
    page.goto((real_site / "index.html").as_uri())
    page.select_option("#upgrade", new)
    assert page.inner_text("#status").startswith("Choose your release")
    page.select_option("#release", old)
    page.wait_for_selector("#lost")  # a reload would cancel the names on their way
    page.reload()
    answer = torch_repro.known(torch=old, upgrade_to=new, device="cpu")
    effects = page.locator("article:not([hidden]) .effect").evaluate_all(
        "labels => labels.map(label => label.classList[1])"
    )
    entries = answer.repros + answer.undecided
    assert effects == [entry.change for entry in entries]
    assert dict(zip(shown(page), effects, strict=True)) == {e.title: e.change for e in entries}
    assert page.inner_text("#status") == answer.summary


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
@pytest.mark.parametrize(
    "view",
    [
        "index.html#release=2.5.1&upgrade=2.6.0",
        "cuda.html#q=expected+scalar+type+Long+but+found+Half",
        "repros/load_numpy_scalar_default.html#CPU-2.6.0",
    ],
)
def test_axe_finds_no_barrier(page, real_site, view, width, scheme):
    from axe_playwright_python.sync_playwright import Axe

    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{real_site.as_uri()}/{view}")
    found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    assert found.violations_count == 0, found.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


PLATEAU = "torch.optim.lr_scheduler.ReduceLROnPlateau"


def test_a_name_reads_as_it_does_in_known(page, real_site):
    page.goto((real_site / "index.html").as_uri())
    assert not page.locator("script[src='catalogue.js']").count()
    for typed, name in [
        ("torch.qr", "torch.qr"),
        ("torch.Tensor.symeig()", "torch.Tensor.symeig"),
        ("ReduceLROnPlateau(verbose=True)", f"{PLATEAU}(verbose)"),
        ("torch.nn.modules.module.Module.compile", "torch.nn.modules.module.Module.compile"),
        ("functional_tensor", "torchvision.transforms.functional_tensor"),
    ]:
        page.fill("#search", typed)
        assert torch_repro.known(name).summary.startswith(page.inner_text("#names p >> nth=0"))
        assert not page.is_visible("#nothing")
    page.fill("#search", "torch.nn.Linaer")
    assert "is not among the public names" in page.inner_text("#names")
    for text in ("cuda", "constructor", "__proto__", NASTY):
        page.fill("#search", text)
        assert not page.locator("#names > *").count()


def test_an_upgrade_lists_what_it_removes_once(page, real_site):
    def lost(view):
        page.goto("about:blank")
        page.goto(f"{real_site.as_uri()}/index.html#{view}")
        page.wait_for_selector("#lost")
        return page.locator("#lost li").all_text_contents()

    listed = lost("release=1.13.1&upgrade=2.16.0")
    assert f"has lost {len(listed)} public names" in page.text_content("#lost > summary")
    assert f"{PLATEAU}(verbose) 2.7.0" in listed
    assert "torch.qr only raises, from 2.14.0" in listed
    assert [text for text in listed if "transforms.functional_tensor" in text] == [
        "torchvision.transforms.functional_tensor 2.2.0"
    ]
    assert [text for text in listed if ".Sampler(" in text] == [
        "torch.utils.data.Sampler(data_source) 2.10.0"
    ]
    assert lost("release=2.6.0&upgrade=2.7.0&q=Plateau") == [f"{PLATEAU}(verbose) 2.7.0"]
    assert lost("release=2.7.0&upgrade=2.8.0&q=Plateau") == []
    page.select_option("#upgrade", "")
    assert not page.is_visible("#lost")


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
def test_axe_finds_no_barrier_among_the_names(page, real_site, width, scheme):
    from axe_playwright_python.sync_playwright import Axe

    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{real_site.as_uri()}/index.html#q=cholesky&release=2.5.1&upgrade=2.16.0")
    page.click("#lost > summary")
    assert page.is_visible("#lost li >> nth=0")
    assert page.is_visible("#names dd >> nth=0")
    found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    assert found.violations_count == 0, found.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_pasted_traceback_finds_its_row(page):
    page.fill(
        "#search",
        'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    net(x)\n'
        "RuntimeError: mat1 and mat2 must have the same dtype, but got Half and Float",
    )
    assert shown(page) == ["TransformerEncoderLayer in eval mode fails under CPU autocast"]
    assert "BFloat16 and Float" in page.inner_text("article:not([hidden]) .matched")
    page.fill("#search", "cycliclr PICKL")
    assert shown(page) == ["The state of a CyclicLR scheduler cannot be pickled"]
    page.fill("#search", "giraffe")
    assert (shown(page), page.is_visible("#nothing")) == ([], True)


def test_exact_phrases_come_first_and_the_rest_are_called_similar(page):
    def found(query):
        page.fill("#search", query)
        rows = page.locator("article:not([hidden])").evaluate_all(
            "rows => rows.map(row => row.querySelector('.matched b').textContent)"
        )
        return rows, page.is_visible("#nothing")

    assert found("RuntimeError: expected kind Half but found Float") == (["", "Similar"], False)
    assert found("RuntimeError: expected kind Long but found Half") == (["Similar"] * 2, True)
    assert found("a zebra got in the way") == (["Another failure of this script"], True)
    for query in ("Segmentation fault (core dumped)", "segfault", "killed by SIGSEGV"):
        assert found(query) == ([""], False)


def test_the_query_and_release_outlive_a_change_of_device(page):
    page.fill("#search", "kind Half")
    page.select_option("#release", "2.0.1")
    assert page.inner_text("#status").endswith("1 more fails there in another way.")
    follow(page, "nav >> text=CUDA")
    assert (page.input_value("#search"), page.input_value("#release")) == ("kind Half", "2.0.1")


def test_choosing_a_release_shows_what_is_broken_in_it(page):
    page.select_option("#release", "1.3.0")
    broken = ["Adding tensors of two dtypes ignores a transpose"]
    assert shown(page) == broken
    assert page.inner_text("#status").startswith("1 of 17 repros fail in 1.3.0.")
    page.reload()
    assert shown(page) == broken
    page.click("button[data-release='1.3.0']")
    assert len(shown(page)) == 17


def test_a_cell_leads_to_its_run_on_the_repros_page(page):
    follow(page, "article:has-text('weight_norm fails') [aria-label='1.12.0: reproduces']")
    text = page.inner_text("body")
    for part in (
        "fails 1.12.0 · fixed in 1.12.1",
        "github.com/pytorch/pytorch/issues/80599",
        "fused CPU kernel",
        "CPU: works on 1.12.0",
        "torch.nn.utils.weight_norm(layer)",
        "\"weight_norm_kernel\" not implemented for 'Half'",
        "torch-repro run repros/weight_norm_half.py --torch 1.12.0 --device cpu --backend venv\n",
    ):
        assert part in text


def test_html_in_a_message_stays_text(page):
    page.fill("#search", NASTY)
    assert shown(page) == ["<b>Odd</b> | one"]
    follow(page, "article:not([hidden]) a.cell")
    assert page.inner_text("#reproduced code") == f"ValueError: {NASTY}"
    assert NASTY in page.inner_text("#script pre")
    assert "run 'repros/odd #1?.py' --torch" in page.inner_text(".command")
    assert page.locator("img, a[href^='javascript']").count() == 0


def test_what_never_ran_on_a_gpu_says_so(page):
    follow(page, "nav >> text=CUDA")
    assert "Nothing has been run on a GPU" in page.inner_text("#status")
    assert page.locator("article .cell:not(.not_run)").count() == 0
    page.select_option("#release", "2.5.1")
    page.select_option("#upgrade", "2.6.0")
    assert page.inner_text("#status") == "Nothing has been run on 2.5.1 with this device."


def test_a_row_that_only_ran_on_an_emulated_gpu_is_found_and_leads_to_its_runs(page, emulated_site):
    page.goto(f"{emulated_site}/index.html")
    page.fill("#search", UNSCALE)
    assert shown(page) == ["Half gradients cannot be unscaled"]
    assert "run on an emulated GPU" in page.inner_text("article:not([hidden])")
    follow(page, "nav >> text=CUDA")
    assert page.locator("article .cell:not(.not_run)").count() == 0
    follow(page, "nav >> text=Emulated GPU")
    assert "its kernels do nothing" in page.inner_text("#emulation")
    page.select_option("#release", "2.5.1")
    assert page.inner_text("#status").startswith("As run on an emulated GPU, 1 of 3 repros match")
    follow(page, "article:not([hidden]) [aria-label='2.5.1: reproduces']")
    assert "--torch 2.5.1 --device emulated-cuda" in page.inner_text("details[open]")
    assert page.get_attribute("#emulation a", "href").endswith("/docs/emulation.md")


@pytest.mark.parametrize("view", ["index.html", "emulated.html", "repros/two_fc.html"])
def test_axe_finds_no_barrier_in_the_emulated_lane(page, emulated_site, view):
    from axe_playwright_python.sync_playwright import Axe

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{emulated_site}/{view}")
    found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    assert found.violations_count == 0, found.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("width", [390, 1280])
def test_every_release_fits_and_verdicts_differ_by_more_than_colour(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    marks = page.locator("article").first.locator(".cell")
    assert marks.count() == len(REAL_RELEASES)
    assert marks.last.evaluate("mark => mark.getBoundingClientRect().right") <= width
    assert page.locator(".axis .tick").last.inner_text() == str(REAL_RELEASES[-1])
    shapes = page.locator(".legend .cell").evaluate_all("""marks => marks.map(mark => {
        const style = getComputedStyle(mark), sign = getComputedStyle(mark, "::after").content;
        return [sign, style.height, style.borderStyle, style.backgroundImage].join();
    })""")
    assert len(set(shapes)) == 5
    page.click("article h2 a")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_dark_mode(page):
    def brightness():
        return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")

    light = brightness()
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50 < 200 < light
