"""`export`: its pins install, and its Dockerfile builds."""

import io
import subprocess
import sys

import pytest
import uv

import torch_repro

EXPORT = ["export", "--torch", "1.2.0", "--device", "cpu"]
SCRIPT = "# /// script\n# dependencies = ['helper']\n# ///\nimport torch\n"
VERSIONS = "import helper, inner, torch; print(*(m.__version__ for m in (helper, inner, torch)))"


@pytest.fixture
def packages(releases, monkeypatch):
    """The newest versions are not those of the release's day, and the index needs a login."""
    for version, day in (("1.0", "2019-01-01"), ("2.0", "2024-01-01")):
        releases.add("helper", version, day, requires=["inner"])
        releases.add("inner", version, day)
    releases.login = "ann:hunter2"
    monkeypatch.setenv("PIP_INDEX_URL", url := releases.url.replace("//", "//ann:hunter2@"))
    return url


def test_the_pins_install_what_a_run_gets(cli, packages, script):
    text = cli(*EXPORT, script(SCRIPT)).stdout
    assert text.splitlines()[1:] == ["helper==1.0", "inner==1.0", "torch==1.2.0"]
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--no-cache", "--target=site", "-r-"]
    options = [f"--python={sys.executable}", f"--index-url={packages}"]
    subprocess.run([*install, *options], input=text, text=True, check=True)
    check = [sys.executable, "-c", VERSIONS]
    assert subprocess.check_output(check, cwd="site", text=True) == "1.0 1.0 1.2.0\n"
    ran = torch_repro.shell(script(SCRIPT), "1.2.0", command=["python", "-c", VERSIONS])
    assert ran.stdout == "1.0 1.0 1.2.0\n"


def test_no_form_names_the_users_index_or_downloads_a_wheel(cli, packages, releases, script):
    for form in ([], ["--json"], ["--markdown"]):
        text = cli(*EXPORT, script(SCRIPT), "--format", "dockerfile", *form).stdout
        assert "helper==1.0" in text
        assert not any(private in text for private in ("hunter2", "ann:", "127.0.0.1", "/tmp"))
    assert "\n```dockerfile\n" in text
    assert not releases.downloads()


def test_a_cpu_build_comes_from_pytorchs_public_index(releases, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
    releases.add_to_pytorch("cpu", "torch", "2.0.0+cpu")
    found = torch_repro.export(None, "2.0.0", device="cpu")
    index, pin = found.text.splitlines()[1:]
    assert index.startswith("--extra-index-url=https://")
    assert index.endswith("/whl/cpu")
    assert (pin, found.pins) == ("torch==2.0.0+cpu", {"torch": "2.0.0+cpu"})


def test_a_project_gives_its_dependencies(project):
    found = torch_repro.export(project, "1.2.0", extras=["test"], device="cpu")
    assert found.pins == {"helper": "1.0", "torch": "1.2.0"}
    assert f"# {found.notes[0]}" in found.text


def test_bad_input(cli, releases):
    base = ["--format", "dockerfile", "--base-image", "ann:hunter2@example/image"]
    assert "hunter2" not in cli(*EXPORT, *base, code=2).stderr
    assert "has no pins" in cli(*EXPORT, "--with", "torchvision", code=3).stderr


@pytest.mark.docker
def test_the_dockerfile_builds(cli, engine, packages, script):
    """The base is one of the tool's own images, since it has the Python."""
    before = engine.images()
    tags = (tag for image in before for tag in engine.client.images.get(image).tags)
    base = next(tag for tag in tags if tag.startswith("torch-repro:"))
    text = cli(*EXPORT, script(SCRIPT), "--format", "dockerfile", "--base-image", base).stdout
    image, _ = engine.client.images.build(
        fileobj=io.BytesIO(text.encode()),
        buildargs={"PIP_INDEX_URL": packages},
        network_mode="host",
        forcerm=True,
    )
    try:
        printed = engine.client.containers.run(image.id, ["python", "-c", VERSIONS], remove=True)
        assert printed == b"1.0 1.0 1.2.0\n"
        assert "hunter2" not in f"{image.attrs} {image.history()}"
    finally:
        for layer in engine.images() - before:
            engine.client.images.remove(layer)
