"""Tools for the task's own files. These live in the ContentStore, never on a disk."""

from dataclasses import dataclass, replace

from dispatch import attachments
from dispatch.context import TaskFiles, ToolContext
from dispatch.policy import Decision
from dispatch.toolkit.builtin import builtin
from dispatch.tools import ToolError, tool
from ledger.request import head_of

# Left free in a page for the line that says how to go on.
_FOOTER_BYTES = 120
_MATCH_MARGIN = 80


@dataclass(slots=True)
class WriteFile(Decision):
    name: str
    text: str


def _text(files: TaskFiles, name: str) -> str:
    if name not in files.index:
        raise ToolError(
            f"There is no such file. The files are: {', '.join(files.index) or 'none'}."
        )
    ref = files.index[name].ref
    if ref.media_type.startswith("image/"):
        raise ToolError(f"{name} is an image, and has no text.")
    try:
        return attachments.text_of(files.load(ref), ref.media_type)
    except attachments.TooMuchText:
        raise ToolError(f"{name} holds too much to read.") from None


def _folded(text: str) -> str:
    """Lower case of the same length. A regex that ignores case can take quadratic time."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


@tool(effect="read")
def read(ctx: ToolContext, name: str, offset: int = 0) -> str:
    """Read a page of one of this task's files: an attachment, a long result or one you wrote.

    Args:
        offset: The character to start at.
    """
    text = _text(ctx.files, name)
    start = max(offset, 0)
    size = max(ctx.files.page_bytes - _FOOTER_BYTES, 4)
    page = head_of(text[start : start + size], size)
    end = start + len(page)
    if end >= len(text):
        return page
    return f"{page}\n[Characters {start} to {end} of {len(text)}. Go on with offset={end}.]"


read_under_another_name = replace(read, name="read_task_file")


@tool(effect="read")
def search(ctx: ToolContext, text: str = "", name: str | None = None) -> str:
    """Find text in this task's files, ignoring case. With no text, list the files.

    Args:
        name: Search only this file.
    """
    files = ctx.files
    if not text:
        return "\n".join(f"{n} ({f.ref.size} bytes)" for n, f in files.index.items()) or "No files."
    names = [n for n, file in files.index.items() if not file.ref.media_type.startswith("image/")]
    found: list[str] = []
    wanted = _folded(text)
    room = files.page_bytes - _FOOTER_BYTES
    for each in [name] if name else names:
        body = _text(files, each)
        folded, end = _folded(body), 0
        while (start := folded.find(wanted, end)) >= 0:
            end = start + len(wanted)
            around = body[max(start - _MATCH_MARGIN, 0) : end + _MATCH_MARGIN]
            line = f"{each} at offset {start}: {' '.join(around.split())}"
            room -= len(line.encode()) + 1
            if room < 0:
                return "\n".join([*found, "[There are more matches. Narrow the search.]"])
            found.append(line)
    return "\n".join(found) or "No matches."


@builtin
def write(name: str, text: str) -> WriteFile:
    """Create or replace one of this task's text files. The user can download it."""
    if name != attachments.safe_name(name):
        raise ToolError(f"Use a plain file name, such as {attachments.safe_name(name)}.")
    return WriteFile(name, text)
