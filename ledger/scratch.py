import os
import tempfile
from pathlib import Path


def private_folder(name: str) -> Path | None:
    """A folder that this user's processes on this host share. None if others could write to it."""
    folder = Path(tempfile.gettempdir(), f"noeta-{os.getuid()}-{name}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    return folder if found.st_uid == os.getuid() and not found.st_mode & 0o077 else None
