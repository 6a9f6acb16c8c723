"""The examples, the docs' examples, and the package as users install it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, python, write

PRINTED = {
    "index_site.py": r"Indexed \d{3} pages",
    "race.py": r"won: \d+ = 1000000000039 x|x 1000000000039",
    "quorum.py": "Stored on east and west",
    "enrich_profile.py": "sales at example.com, score 17",
    "crawler.py": "Fetched 63 pages with 12 retries",
}


@pytest.mark.parametrize("example", sorted(path.name for path in ROOT.glob("examples/*.py")))
def test_example(example):
    done = python(ROOT / "examples" / example)
    assert re.search(PRINTED[example], done.stdout)
    assert done.stderr == ""
    if example == "index_site.py":
        assert "/argparse" in json.loads(Path("site/index.json").read_text())["ArgumentParser"]


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.S | re.M)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, shared_cluster):
    """A Python block that begins with `# name.py` is that file; the others run as one script.

    In a console block, `$` begins a command and other lines are in its output, where `...` stands
    for anything and a run's id for any id.
    """
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    program = ""
    for language, text in blocks(page):
        if file := re.match(r"# (\w+\.py)\n", text):
            write(file[1], text)
        elif language == "python":
            program += text.replace("tcp://scheduler:8786", shared_cluster.address)
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
            done = subprocess.run(
                ["bash", "-c", f"exec 2>&1; {command}"],
                env={**os.environ, "PATH": path},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            for line in expected.splitlines():
                wanted = re.sub(r"\b[0-9a-f]{12}\b", "...", " ".join(line.split()))
                pattern = ".*".join(map(re.escape, wanted.split("...")))
                assert re.search(pattern, re.sub(" +", " ", done.stdout)), command
    python(write("page.py", program))


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_in_a_clean_venv_it_runs_the_example_and_resumes(source):
    shutil.copytree(
        ROOT / "queuety_mp", "copy/queuety_mp", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "copy")
    if source == "wheel":
        python("-m", "build", "--wheel", "--outdir", "dist", "copy")
        (package,) = Path("dist").iterdir()
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *arguments, cwd="copy")
        package = f"git+file://{os.path.abspath('copy')}"
    python("-m", "venv", "clean")
    run("clean/bin/pip", "install", package)
    shutil.rmtree("copy")
    assert list(Path("clean").glob("lib/*/site-packages/queuety_mp/py.typed"))
    assert "Indexed" in run("clean/bin/python", shutil.copy(ROOT / "examples/index_site.py", "."))
    write(
        "killed.py",
        """
        import os, time, queuety_mp as qmp
        def step(state):
            if os.path.exists("killed.py"):
                os.kill(state["caller"], 9)
                time.sleep(600)
            return {"resumed": True}
        qmp.workflow("w").then(step).run({"caller": os.getpid()})
    """,
    )
    assert subprocess.run(["clean/bin/python", "killed.py"]).returncode == -9
    os.unlink("killed.py")
    assert json.loads(run("clean/bin/queuety-mp", "resume"))["resumed"]
