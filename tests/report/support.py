"""Reads a page as a browser without scripts would."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem is None:  # not a script or a style
            self.text += data

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]
