"""Calling an adapter without an engine."""

import json
import os
from pathlib import Path

import pytest

from ledger.messages import Attachment, ContentRef, Message
from ledger.request import Request, ToolSchema
from tests.support import vendor_rules
from tests.support.model_server import ADAPTERS, APIS, ModelServer

each_api = pytest.mark.parametrize("api", APIS)

LOOKUP = ToolSchema(
    "lookup", "Look it up.", '{"type":"object","properties":{"zebra":{},"a":{"type":"integer"}}}'
)
BLOBS = {}


class Exchange:
    def __init__(self):
        self.text = self.thinking = ""

    def write(self, text, thinking=False):
        if thinking:
            self.thinking += text
        else:
            self.text += text

    def content(self, ref):
        return BLOBS[ref]

    def detached(self, call):
        return call()


def attachment(name, media_type, data=b"bytes", excerpt=None):
    ref = ContentRef.of(data, media_type)
    BLOBS[ref] = data
    return Attachment(name, ref, excerpt)


def request_of(*messages, instructions="Be brief.", tools=(LOOKUP,), **fields):
    return Request("m", instructions, tools, messages or (Message("user", "Hi"),), 0, **fields)


def render(api, request, model="test-model", **settings):
    """The body that an adapter sends, once the vendor's rules have accepted it."""
    adapter = ADAPTERS[api](model, base_url="http://127.0.0.1", **settings)
    body = json.loads(adapter.render(request, BLOBS.__getitem__))
    vendor_rules.check(api, body)
    return body


def complete(api, reply, exchange=None, **settings):
    with ModelServer([reply]) as server:
        return server.provider(api, **settings).complete(request_of(), exchange or Exchange())


def outside_data(path):
    if not os.environ.get("NOETA_TEST_DATA"):
        pytest.skip("NOETA_TEST_DATA is not set, so the recordings from real models are left out")
    return Path(os.environ["NOETA_TEST_DATA"], path)
