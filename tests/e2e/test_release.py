"""The release archive, as a user unpacks it."""

import hashlib
import os
import subprocess
import tarfile

from harness.api import Api
from harness.project import REPOSITORY, wait_until


def test_the_archive_works_wherever_it_is_unpacked(tmp_path, project, monkeypatch):
    command = [REPOSITORY / "deploy" / "pack", "--binary", os.environ["WEIR_BINARY"], "out dir"]
    packed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)
    archive = tmp_path / packed.stdout.strip()
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert archive.with_suffix(".gz.sha256").read_text().split() == [digest, archive.name]
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path / "any where", filter="data")
    (folder,) = (tmp_path / "any where").iterdir()
    assert f"{folder.name}.tar.gz" == archive.name

    assert "Apache License" in (folder / "LICENSE").read_text()
    others = (folder / "THIRD-PARTY.md").read_text()
    assert (
        all(name in others for name in ("| datafusion |", "librdkafka", "uplot")) and "| weir-" not in others
    )
    assert all("verify" in (folder / "completions" / name).read_text() for name in ("_weir", "weir.fish"))
    typed = "COMP_WORDS=(weir run --http-l) COMP_CWORD=2"
    script = f'source weir.bash; {typed}; _weir weir --http-l run; echo "$COMPREPLY"'
    completed = subprocess.check_output(["bash", "-c", script], cwd=folder / "completions", text=True)
    assert completed == "--http-listen\n"

    monkeypatch.setenv("WEIR_BINARY", str(folder / "weir"))
    monkeypatch.chdir(tmp_path)
    project.weir("init", ".")
    with project.running():
        wait_until(lambda: len(project.rows("orders")) == 2, "the table is written")
        assert Api(project).request("GET", "/").status == 200
