"""What `run` prints, and when it uses a stored outcome."""

from torch_repro._answer.markdown import as_comment


def test_an_answer_fits_a_comment_on_github(cli, releases, script):
    long = script("import torch\ntorch.op()\n" + "# ``` some words\n" * 5000)
    page = cli("run", long, "--torch=1.2", "--device=cpu", "--markdown").stdout
    assert "too long for a comment" in page
    assert "some words" not in page
    assert page.endswith("```\n\n</details>\n")

    table = as_comment("**Headline**\n\n" + "| a test | fails |\n" * 9000)
    assert len(table) <= 65_536
    assert "| fails |\n\n*The rest is too long" in table


def test_an_outcome_goes_stale_with_anything_that_the_script_uses(cli, releases, script):
    script(
        "from pathlib import Path\nTEXT = Path(__file__).with_name('a.txt').read_text()", "aid.py"
    )
    main = script("import aid\nraise ValueError(aid.TEXT)")

    def run(*flags):
        probe = cli.probe(main, "--torch", "2.0", *flags)
        return probe["detail"], probe["cached"]

    script("one", "a.txt")
    assert run() == ("ValueError: one", False)
    script("unrelated", "other.py")
    assert run() == ("ValueError: one", True)
    assert run("--refresh") == ("ValueError: one", False)
    assert run("--timeout", "100") == ("ValueError: one", False)
    script("two", "a.txt")
    assert run() == ("ValueError: two", False)
    assert len(releases.downloads()) == 1


def test_a_file_named_by_its_absolute_path_counts(cli, releases, script):
    data = script("one", "data/in.txt")
    main = script(f"raise ValueError(open({str(data)!r}).read())")
    assert [cli.probe(main, "--torch", "2.0")["cached"] for _ in range(2)] == [False, True]
    data.write_text("other")
    assert cli.probe(main, "--torch", "2.0")["detail"] == "ValueError: other"


def test_a_reader_that_leaves_does_not_change_the_exit_code(cli, releases, script):
    with cli.start("run", script(), "--torch", "1.2") as process:
        process.stdout.close()
        process.stderr.close()
    assert process.returncode == 0


def test_a_script_edited_during_its_run_gives_no_outcome(cli, releases, script):
    editor = script("open(__file__, 'a').write('# more')")
    assert "changed while" in cli("run", editor, "--torch", "2.0", "--unconfined", code=2).stderr


def test_terminal_escapes_and_markup_stay_text(cli, releases, script):
    code = r"print('\x1b[1mplain\x1b[0m'); raise ValueError('\x1b[2J[bold]x[/bold]')"
    done = cli("run", script(code), "--torch", "2.0")
    assert "plain" in done.stdout.splitlines()
    assert r"ValueError: \x1b[2J[bold]x[/bold]" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_an_error_cannot_end_its_cell_in_a_comment(cli, releases, script):
    bug = script("raise ValueError('`bisect | @someone`')")
    page = cli("run", bug, "--torch=2.0", "--device=cpu", "--markdown").stdout
    assert r"| ValueError: \`bisect \| \@someone\` |" in page
