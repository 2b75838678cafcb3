import pytest

from e2e.test_faults import Ledger
from harness.flows import flow, send, source

on_every_store = pytest.mark.parametrize("store", ["s3", "azure", "gcs"], indirect=True)
on_s3_and_azure = pytest.mark.parametrize("store", ["s3", "azure"], indirect=True)


class RemoteLedger(Ledger):
    """Its payments are in the bucket too, so that a machine needs nothing of its own."""

    def __init__(self, project, mode, plugins, **options):
        super().__init__(project, mode, plugins, **options)
        definitions = (project.folder / "project.sql").read_text()
        project.define(definitions.replace("'inbox/'", f"'{project.bucket.url('inbox/')}'"))

    def send(self, files, accounts=15):
        super().send(files, accounts)
        self.project.bucket.upload(self.project.folder / "inbox", "inbox/")


def define_one_row(project):
    project.define(source("id BIGINT") + flow())
    send(project, {"id": 1})


def is_commit(request):
    """Whether it writes the checkpoint of a flow, view or table."""
    return request.is_conditional_put and "/_weir/flows/" in request.path


def said(*runs):
    return "".join(done.stdout + done.stderr for done in runs)


def holding(text, *folders):
    """The files that have `text` in them."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if text.encode() in path.read_bytes()]
