// Markdown as nodes.

import { parseBlocks } from "./blocks.js";
import { copyButton } from "./copy.js";
import { element, patch } from "./dom.js";
import { renderInline } from "./inline.js";

// Makes `target` show `text`. While that `isGrowing`, a last line of nothing but markers waits for the rest:
// the "-" that starts a list would turn the line above into a heading.
export function showMarkdown(target, text, isGrowing = false) {
  const lastLine = text.lastIndexOf("\n") + 1;
  const isUndecided = isGrowing && /^[-=*_+#>|:`~\s]*$/.test(text.slice(lastLine));
  const wanted = element("div", parseBlocks(isUndecided ? text.slice(0, lastLine) : text).map(render));
  patch(target, wanted);
}

function render(block) {
  const children = block.children?.map(render);
  switch (block.kind) {
    case "paragraph":
      return renderText("p", block);
    case "heading":
      return renderText(`h${block.level}`, block);
    case "quote":
      return element("blockquote", children);
    case "list":
      return block.start === undefined
        ? element("ul", children)
        : element("ol", children, { start: block.start });
    case "item":
      return element("li", children);
    case "code":
      return renderCode(block);
    case "table":
      return renderTable(block);
    case "rule":
      return element("hr");
  }
}

function renderText(tag, { lines }) {
  return element(tag, renderInline(lines.map((line) => line.trim()).join("\n")));
}

function renderCode({ fence, language, lines }) {
  const code = lines.join("\n");
  // The button outlives this rendering, so it reads the code from the page.
  const copy = copyButton((button) => button.closest("figure").querySelector("code").textContent);
  return element("figure", [
    element("figcaption", [element("span", [language]), copy]),
    element("pre", [element("code", [fence ? code : code.trimEnd()])]),
  ]);
}

function renderTable({ alignments, header, rows }) {
  const renderRow = (tag, cells) =>
    element(
      "tr",
      alignments.map((align, column) =>
        element(tag, renderInline(cells[column] ?? ""), align ? { align } : {}),
      ),
    );
  const table = element("table", [element("thead", [renderRow("th", header)])]);
  if (rows.length > 0)
    table.append(
      element(
        "tbody",
        rows.map((cells) => renderRow("td", cells)),
      ),
    );
  return element("div", [table], { class: "table" });
}
