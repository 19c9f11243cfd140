"""One HTML page with a picture, where pointing at a node shows its table."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from ppl.display.markup import Markup, tag

_STYLE = Markup("""
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
body { margin: 16px; background: Canvas; color: CanvasText }
[data-card] { cursor: help }
[data-table] {
  position: fixed; box-sizing: border-box; max-width: 96vw; max-height: 96vh; overflow: auto;
  padding: 6px 12px; background: Canvas; border: 1px solid gray; border-radius: 6px;
  box-shadow: 0 4px 18px #0005;
}
""")


def page(title: str, picture: Markup, tables: list[Markup]) -> str:
    script = files(__package__).joinpath("page.js").read_text("utf-8")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    # The policy lets the page run its own script and nothing else, and fetch nothing.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width">'),
        tag("title", title),
        tag("style", _STYLE),
    )
    panels = [
        tag("div", t, data_table=at, role="tooltip", hidden="") for at, t in enumerate(tables)
    ]
    advice = tag("p", "Point at a node to see its table.", style="opacity:.7") if tables else ""
    body = tag("body", picture, advice, *panels, tag("script", Markup(script)))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
