"""Reading a response as a person would."""

import html
import re

from django.utils.html import strip_tags


def words(response):
    return " ".join(html.unescape(strip_tags(response.text.replace("<", " <"))).split())


def attribute(response, name):
    found = re.search(rf' {name}="([^"]*)"', response.text)
    return found and html.unescape(found[1])


def link(response, label):
    found = re.search(rf'href="([^"]*)"[^>]*>{label}<', response.text)
    return found and html.unescape(found[1])


def item_seqs(response):
    return [int(seq) for seq in re.findall(r'id="n-item-(\d+)-', response.text)]
