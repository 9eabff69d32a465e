"""Line charts side by side, as a small SVG."""

import math
from dataclasses import dataclass

WIDTH, HEIGHT = 380, 270  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 48, 360, 34, 206
COLOURS = "#1f6feb", "#d1242f", "#1a7f37"


@dataclass
class Series:
    name: str
    points: list[tuple[int, float]]


@dataclass
class Panel:
    title: str
    series: list[Series]


def text(x: float, y: float, words: object, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def draw(panel: Panel, x_label: str) -> list[str]:
    xs, ys = zip(*(point for series in panel.series for point in series.points), strict=True)
    step = next(step for power in range(9) for each in (1, 2, 5) if 5 * (step := each * 10**power) >= max(ys))
    highest = math.ceil(max(ys) / step) * step

    def place(x: float, y: float) -> tuple[float, float]:
        return LEFT + (RIGHT - LEFT) * x / max(xs), BOTTOM - (BOTTOM - TOP) * y / highest

    middle = (LEFT + RIGHT) / 2
    parts = [text(middle, TOP - 16, panel.title), text(middle, BOTTOM + 34, x_label)]
    parts += [text(place(x, 0)[0], BOTTOM + 17, x) for x in sorted(set(xs))]
    for tick in range(0, highest + 1, step):
        y = place(0, tick)[1]
        parts += [f'<path d="M{LEFT} {y:.0f}H{RIGHT}" stroke="#ddd"/>', text(LEFT - 6, y + 4, tick, "end")]
    for series, colour in zip(panel.series, COLOURS, strict=False):
        places = [place(*point) for point in series.points]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{colour}"/>' for x, y in places]
    return parts


def plot(panels: list[Panel], x_label: str) -> str:
    """The panels share their series' names, and so one legend."""
    width = WIDTH * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" font-family="sans-serif"'
        ' font-size="12">',
        f'<rect width="{width}" height="{HEIGHT}" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        parts += [f'<g transform="translate({index * WIDTH})">', *draw(panel, x_label), "</g>"]
    for index, (series, colour) in enumerate(zip(panels[0].series, COLOURS, strict=False)):
        parts.append(text(width * (index + 1) / 4, HEIGHT - 8, f"&#9679; {series.name}", colour=colour))
    return "\n".join([*parts, "</svg>\n"])
