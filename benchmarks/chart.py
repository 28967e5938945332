"""Draw the table of jobs in docs/performance.md: python -m benchmarks.chart."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CHART = DOCS / "images/speed.svg"

_LEFT, _BARS, _ROW, _TOP = 16, 520, 62, 48
_COLOURS = {"tilepipe": "#1f6fb2", "gdalwarp": "#a8adb3"}


def chart():
    text = (DOCS / "performance.md").read_text()
    rows = re.findall(r"^\| (.+?) \| (.+?) \| ([\d.]+) s \| ([\d.]+) s \| \**([\d.]+×)", text, re.M)
    scale = _BARS / max(float(seconds) for row in rows for seconds in row[2:4])
    parts = [_text(_LEFT, 26, "Seconds to a finished COG, on 16 cores and a GPU. Less is better.")]
    for number, (job, about, *times, ratio) in enumerate(rows):
        top = _TOP + number * _ROW
        parts.append(_text(_LEFT, top + 12, f"{job}, {about}: {ratio}", 'font-weight="600"'))
        for place, (tool, seconds) in enumerate(zip(_COLOURS, times, strict=True)):
            y, width = top + 19 + 17 * place, float(seconds) * scale
            size = f'width="{width:.1f}" height="14"'
            parts.append(f'<rect x="{_LEFT}" y="{y}" {size} fill="{_COLOURS[tool]}"/>')
            parts.append(_text(_LEFT + width + 6, y + 12, f"{seconds} s {tool}"))
    width, height = _BARS + 150, _TOP + len(rows) * _ROW + 6
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="13" fill="#202428">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x, y, words, style=""):
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


if __name__ == "__main__":
    CHART.write_text(chart())
