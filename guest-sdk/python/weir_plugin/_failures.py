"""An exception as the host wants it: the message on one line, then the plugin's own frames."""

import linecache
import os
import re
import traceback

SDK_FOLDER = os.path.dirname(__file__)
# Their names would add nothing to their messages.
PLAIN = (Exception, ValueError, RuntimeError)
MOST_FRAMES, MOST_CAUSES = 20, 3


def describe(error: BaseException) -> str:
    headline = str(error) if type(error) in PLAIN and str(error) else _named(error)
    lines = [" ".join(headline.splitlines()), *_frames(error)]
    for _ in range(MOST_CAUSES):
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None:
            break
        lines += [f"Caused by {_named(cause)}", *_frames(cause)]
        error = cause
    return encodable("\n".join(lines))


def encodable(text: str) -> str:
    """The bindings would trap on a lone surrogate."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _frames(error: BaseException) -> list[str]:
    frames = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith((SDK_FOLDER, "<frozen importlib"))
    ]
    lines = []
    for code, line in frames[-MOST_FRAMES:]:
        # componentize-py mounts the folders of the path as /0, /1 and so on.
        file = re.sub(r"^/(\d+|python)/", "", code.co_filename)
        lines.append(f'  File "{file}", line {line}, in {code.co_name}')
        if source := linecache.getline(code.co_filename, line).strip():
            lines.append(f"    {source}")
    return lines
