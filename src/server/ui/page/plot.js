// A small plot of stacked series over the last minute, with their latest values.

import { element } from "./dom.js";

const SPAN_MS = 60_000;
const SIDE = 100; // of the drawing, which is stretched to fit

export class Plot {
  #samples = [];
  #scale = element("span", [], { class: "scale" });
  #series;
  note = element("span", [], { class: "note" });

  constructor(title, names) {
    this.#series = names.map((name) => ({
      name,
      area: shape("polygon"),
      line: shape("path"),
      latest: element("b"),
    }));
    const drawing = shape(
      "svg",
      this.#series.map(({ area, line }) => shape("g", [area, line])),
    );
    drawing.setAttribute("viewBox", `0 0 ${SIDE} ${SIDE}`);
    drawing.setAttribute("preserveAspectRatio", "none");
    drawing.ariaHidden = true;
    const legend = element(
      "ul",
      this.#series.map(({ name, latest }) => element("li", [`${name} `, latest])),
    );
    const caption = element("figcaption", [title, this.#scale]);
    this.node = element("figure", [caption, drawing, element("footer", [legend, this.note])], {
      class: "plot",
      "aria-label": title,
    });
  }

  // `values` has one for each series. The scale follows them.
  add(time, values) {
    this.#samples = [...this.#samples.filter((sample) => sample.time >= time - SPAN_MS), { time, values }];
    const peak = Math.max(...this.#samples.map((sample) => sum(sample.values)));
    const top = roundUp(peak);
    this.#scale.textContent = `0 to ${format(top)}`;

    const edge = (count) =>
      this.#samples.map((sample) => [
        SIDE * (1 - (time - sample.time) / SPAN_MS),
        SIDE * (1 - sum(sample.values.slice(0, count)) / top),
      ]);
    this.#series.forEach(({ area, line, latest }, index) => {
      const upper = edge(index + 1);
      area.setAttribute("points", [...upper, ...edge(index).reverse()].join(" "));
      // Where a series is zero, its line would hide the one below.
      const isDrawn = (at) =>
        at > 0 && this.#samples[at].values[index] + this.#samples[at - 1].values[index] > 0;
      line.setAttribute("d", upper.map((point, at) => `${isDrawn(at) ? "L" : "M"}${point}`).join(""));
      latest.textContent = format(values[index]);
    });
  }

  clear() {
    this.#samples = [];
    this.note.textContent = "";
    for (const { area, line, latest } of this.#series) {
      area.removeAttribute("points");
      line.removeAttribute("d");
      latest.textContent = "";
    }
  }
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
export const format = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

// To 2, 5, 10, 20, 50 and so on, above `value`.
function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return decade * [2, 5, 10, 20].find((step) => step * decade > value);
}

function shape(tag, children = []) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  node.append(...children);
  return node;
}
