import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from agent_team.report.page import render_page
from agent_team.report.run import open_run
from tests.support.records import Record


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path / "record")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the report of some records, or a file. The page may ask for nothing else, and log no error."""
    pages, complaints = [], []

    def opened(*records, file=None, width=1100, scheme="light", scripts=True, **options):
        if not file:
            file = tmp_path / f"report-{len(pages)}.html"
            text = render_page([open_run(record.folder) for record in records], **options)
            file.write_bytes(text.encode(errors="replace"))
        size = {"width": width, "height": 900}
        pages.append(
            page := browser.new_page(viewport=size, color_scheme=scheme, java_script_enabled=scripts)
        )
        page.set_default_timeout(120_000)
        page.on("request", lambda request: request.url == file.as_uri() or complaints.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.goto(file.as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert complaints == []


@pytest.fixture
def harbor_check(harbor_python):
    """Loads trajectories with Harbor's own models, and gives the number of steps in each."""
    program = (
        "import pathlib, sys\n"
        "from harbor.models.trajectories import Trajectory\n"
        "for name in sys.argv[1:]:\n"
        "    print(len(Trajectory.model_validate_json(pathlib.Path(name).read_bytes()).steps))"
    )

    def check(*files):
        done = subprocess.run([harbor_python, "-c", program, *files], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return list(map(int, done.stdout.split()))

    return check
