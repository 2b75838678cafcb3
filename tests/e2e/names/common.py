"""Odd names, how SQL quotes them, and where in the lake they must land."""

import re

from harness import judge
from harness.database import ordered

NAMES = [
    "it's",
    'say "hi"',
    "`tick`",
    "[a]]b[",
    "back\\slash\\",
    "../../up",
    "/root",
    "..",
    ".",
    "a.b",
    "100%25 %s",
    "x'); DROP TABLE t; --",
    "/* $$ $1 @P1",
    "who?#*",
    " padded ",
    "größe 水 😀",
    "select",
    "~2F",
    "a,b=(c){d}",
]
WITH_CONTROLS = [*NAMES, "two\nlines\tend"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def folder(name):
    """A name as a folder of the lake."""
    escaped = re.sub(rb"^\.|[^\w.-]", lambda byte: b"~%02X" % ord(byte[0]), name.encode())
    return escaped.decode()


def place(project, table, database="public"):
    return project.lake / folder(database) / folder(table)


def read(project, table, database="public", sql="SELECT * FROM t"):
    return ordered(judge.query(place(project, table, database), sql))


def columns(project, table, database="public"):
    return list(judge.columns(place(project, table, database)))


def assert_only_tables(project, *tables):
    """The lake has just these `(database, table)`s, and Weir's own tables are one level deep as well."""
    paths = (path.relative_to(project.lake).parts for path in project.lake.rglob("*") if path.is_file())
    homes = {parts[:2] for parts in paths if parts[0] != "_weir"}
    own = {it for it in homes if it[0] in ("_quarantine", "_journal", "_source") or "_archive_" in it[1]}
    assert homes - own == {(folder(database), folder(table)) for database, table in tables}, homes
    for home in own:
        assert project.lake.joinpath(*home, "_delta_log").is_dir(), home
    made = {path.name for path in project.folder.iterdir()}
    assert made <= {"project.sql", "shop.json", "inbox", "in", "lake", ".weir"}, made
