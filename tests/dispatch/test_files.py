"""Awkward files, as they are attached, read and searched."""

import io
import time
from types import SimpleNamespace

import pytest
from PIL import Image, PngImagePlugin
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from dispatch import attachments
from dispatch.context import TaskFiles
from dispatch.errors import Invalid
from dispatch.toolkit import read, search
from dispatch.tools import ToolError

pytestmark = pytest.mark.database_free


def pdf(pages=1, text="Hello", times=1, password=None):
    """Every page shows the same stream, so a small file can hold any amount of text."""
    writer, stream = PdfWriter(), DecodedStreamObject()
    stream.set_data(f"BT /F 9 Tf ({text}) Tj ET\n".encode() * times)
    shared = writer._add_object(stream.flate_encode())
    font = DictionaryObject({NameObject("/Subtype"): NameObject("/Type1")})
    font[NameObject("/BaseFont")] = NameObject("/Helvetica")
    fonts = DictionaryObject({NameObject("/F"): font})
    for _ in range(pages):
        page = writer.add_blank_page(99, 99)
        page[NameObject("/Contents")] = shared
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    if password is not None:
        writer.encrypt(password, "owner")
    data = io.BytesIO()
    writer.write(data)
    return data.getvalue()


def attach(*files):
    return attachments.attach([(f"f{n}", data) for n, data in enumerate(files)], 100_000)


def context_with(*files):
    attached, blobs = attach(*files)
    return SimpleNamespace(files=TaskFiles({f.name: f for f in attached}, blobs.__getitem__, 1000))


def test_a_pdf_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(attachments, "_PDF_SECONDS", 0.05)
    with pytest.raises(Invalid, match="too much"):
        attach(pdf(pages=101, times=500))
    with pytest.raises(ToolError, match="too much"):
        read.function(context_with(pdf(pages=30, times=2000)), "f0")


def test_a_pdf_that_swells_is_refused(monkeypatch):
    monkeypatch.setattr(attachments, "_MAX_PDF_CHARS", 10_000)
    with pytest.raises(Invalid, match="too much"):
        attach(pdf(pages=101, text="a" * 1000))


def test_paging_through_a_pdf_extracts_it_once(monkeypatch):
    ctx = context_with(pdf(text="Once upon a time"))
    assert read.function(ctx, "f0") == "Once upon a time"
    monkeypatch.delattr("pypdf.PdfReader")
    assert read.function(ctx, "f0", 5) == "upon a time"


def test_pdfs_that_vendors_refuse_are_not_sent_as_they_are():
    (restricted,), _ = attach(pdf(password=""))
    assert restricted.excerpt == "Hello"
    for data in (pdf(pages=0), pdf(password="secret")):
        with pytest.raises(Invalid, match="damaged or password"):
            attach(data)


def test_files_too_big_for_one_request_are_refused(monkeypatch):
    monkeypatch.setattr(attachments, "_MAX_SHOWN_BYTES", len(pdf()) + 1)
    assert len(attach(pdf(), b"text" * 999)[0]) == 2
    with pytest.raises(Invalid, match="together"):
        attach(pdf(), pdf())


def test_an_image_whose_metadata_swells_is_refused():
    data, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("note", "a" * 2_000_000, zip=True)
    Image.new("RGB", (1, 1)).save(data, "PNG", pnginfo=notes)
    with pytest.raises(Invalid, match="damaged image"):
        attach(data.getvalue())


def test_a_search_takes_linear_time():
    ctx = context_with(b"a" * 1_000_000)
    started = time.process_time()
    assert search.function(ctx, "a" * 2000 + "b") == "No matches."
    assert time.process_time() - started < 1


def test_a_search_ignores_case_and_gives_true_offsets():
    ctx = context_with("İİ ΟΔΟΣ Straße".encode())
    assert search.function(ctx, "οδοσ").startswith("f0 at offset 3:")
    assert search.function(ctx, "STRAßE").startswith("f0 at offset 8:")
    assert len(search.function(ctx, "i").splitlines()) == 2
