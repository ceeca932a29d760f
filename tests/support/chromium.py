import os
import shutil


def find_chromium():
    names = [os.environ.get("NOETA_TEST_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, (shutil.which(name) for name in names if name)), None)
