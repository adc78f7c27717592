"""Write self-contained HTML pages from the files in `templates`."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from sparc_jax.io.write import open_text
from sparc_jax.runtime.files import PathLike


def read_template(name: str) -> str:
    """Return the text of a template, script or style sheet."""
    return (Path(__file__).with_name("templates") / name).read_text(encoding="utf-8")


def write_page(path: PathLike, template_name: str, **values: Any) -> None:
    """Render a template to `path`. Every value is escaped unless the template marks it as safe."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["format_number"] = lambda value: f"{value:.4g}" if isinstance(value, float) else value
    page = environment.from_string(read_template(template_name)).render(values)
    with open_text(path) as file:
        file.write(page)


def encode_image(subtype: str, content: bytes) -> str:
    """Return the data URL of an image of the MIME type `image/<subtype>`."""
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
