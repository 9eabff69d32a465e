// Markdown's block structure, after CommonMark and GitHub's tables, in one pass over the lines.
//
// Containers: {kind: "quote", children} and {kind: "list", marker, start, children}, which holds
// {kind: "item", indent, children}. Leaves: "paragraph", "heading", "code", "table" and "rule".

// Past these, markers stay text.
const MAX_DEPTH = 32;
const MAX_COLUMNS = 64;

const TAB = 4;
const QUOTE = /^ {0,3}>/;
const ITEM = /^ {0,3}(?:(\d{1,9})([.)])|([-+*]))(?=[ \t]|$)/;
const FENCE = /^( {0,3})(`{3,}(?!`)(?=[^`]*$)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6})(?=[ \t]|$)/;
const UNDERLINE = /^ {0,3}(?:(=+)|-+)[ \t]*$/;
const RULE = /^ {0,3}([-*_])[ \t]*(?:\1[ \t]*){2,}$/;

export function parseBlocks(text) {
  const parser = new Parser();
  for (const line of text.replace(/\r?\n$/, "").split(/\r?\n/)) parser.add(line);
  return parser.open[0].children;
}

class Parser {
  open = [{ children: [] }]; // the document, then the quotes and items around the last line
  leaf = null; // that the next line may extend
  depth = 1; // how many of `open` hold the present line

  add(wholeLine) {
    let line = this.enterContainers(wholeLine);
    if (this.innerLeaf?.kind === "code" && this.extendCode(line)) return;
    line = this.openContainers(line);
    if (isBlank(line)) this.close();
    else if (!this.convertParagraph(line) && !this.openLeaf(line)) this.addText(line);
  }

  // Only a paragraph goes on in a line that leaves out its containers' markers.
  get innerLeaf() {
    return this.depth === this.open.length ? this.leaf : null;
  }

  close() {
    this.open.length = this.depth;
    this.leaf = null;
  }

  append(block) {
    this.close();
    this.open.at(-1).children.push(block);
    return block;
  }

  enterContainers(line) {
    for (this.depth = 1; this.depth < this.open.length; this.depth++) {
      const { kind, indent, children } = this.open[this.depth];
      if (kind === "quote" && QUOTE.test(line)) line = unquote(line);
      else if (kind === "item" && (isBlank(line) ? children.length : indentOf(line) >= indent))
        line = dedent(line, indent);
      else break;
    }
    return line;
  }

  openContainers(line) {
    while (this.depth <= MAX_DEPTH) {
      const rest = this.openQuote(line) ?? this.openItem(line);
      if (rest === null) break;
      line = rest;
      this.depth++;
    }
    return line;
  }

  openQuote(line) {
    if (!QUOTE.test(line)) return null;
    const quote = this.append({ kind: "quote", children: [] });
    this.open.push(quote);
    return unquote(line);
  }

  openItem(line) {
    const match = ITEM.exec(line);
    if (!match || RULE.test(line)) return null;
    const [prefix, number, delimiter, bullet] = match;
    const start = number && Number(number);
    const rest = dedent(" ".repeat(prefix.length) + line.slice(prefix.length), prefix.length);
    // A sentence that wraps before "1984." starts no list.
    if (this.innerLeaf?.kind === "paragraph" && (isBlank(rest) || (number && start !== 1))) return null;

    this.close();
    const marker = delimiter ?? bullet;
    const previous = this.open.at(-1).children.at(-1);
    const list =
      previous?.marker === marker ? previous : this.append({ kind: "list", marker, start, children: [] });
    const gap = isBlank(rest) || indentOf(rest) > TAB ? 1 : indentOf(rest);
    const item = { kind: "item", indent: prefix.length + gap, children: [] };
    list.children.push(item);
    this.open.push(item);
    return dedent(rest, gap);
  }

  extendCode(line) {
    const { fence, indent, lines } = this.leaf;
    if (!fence && !isBlank(line) && indentOf(line) < TAB) return false;
    const [, closing] = /^ {0,3}(`+|~+)[ \t]*$/.exec(line) ?? [];
    if (fence && closing?.startsWith(fence)) this.close();
    else lines.push(dedent(line, indent));
    return true;
  }

  // An underline makes a heading of the paragraph above, and a row of dashes a table of its last line.
  convertParagraph(line) {
    const paragraph = this.innerLeaf;
    if (paragraph?.kind !== "paragraph") return false;
    const underline = UNDERLINE.exec(line);
    if (underline) {
      Object.assign(paragraph, { kind: "heading", level: underline[1] ? 1 : 2 });
      this.close();
      return true;
    }
    const rulers = splitCells(line);
    if (!line.includes("|") || rulers.length > MAX_COLUMNS || !rulers.every((cell) => /^:?-+:?$/.test(cell)))
      return false;
    const header = splitCells(paragraph.lines.at(-1));
    if (header.length !== rulers.length) return false;
    paragraph.lines.pop();
    if (paragraph.lines.length === 0) this.open.at(-1).children.pop();
    this.leaf = this.append({ kind: "table", alignments: rulers.map(alignmentOf), header, rows: [] });
    return true;
  }

  openLeaf(line) {
    const fence = FENCE.exec(line);
    const heading = HEADING.exec(line);
    if (fence) {
      this.leaf = this.append({
        kind: "code",
        indent: fence[1].length,
        fence: fence[2],
        language: fence[3],
        lines: [],
      });
    } else if (heading) {
      const title = line
        .slice(heading[0].length)
        .trimEnd()
        .replace(/[ \t]#+$/, "");
      this.append({ kind: "heading", level: heading[1].length, lines: [title] });
    } else if (RULE.test(line)) {
      this.append({ kind: "rule" });
    } else if (indentOf(line) >= TAB && this.leaf?.kind !== "paragraph") {
      this.leaf = this.append({ kind: "code", indent: TAB, language: "", lines: [dedent(line, TAB)] });
    } else {
      return false;
    }
    return true;
  }

  addText(line) {
    if (this.innerLeaf?.kind === "table") this.leaf.rows.push(splitCells(line));
    else if (this.leaf?.kind === "paragraph") this.leaf.lines.push(line);
    else this.leaf = this.append({ kind: "paragraph", lines: [line] });
  }
}

const isBlank = (line) => !/[^ \t]/.test(line);
const unquote = (line) => dedent(line.replace(QUOTE, ""), 1);
const advance = (column, space) => (space === "\t" ? column + TAB - (column % TAB) : column + 1);
const indentOf = (line) => [.../^[ \t]*/.exec(line)[0]].reduce(advance, 0);

// Tabs past `columns` stay, as code may need them.
function dedent(line, columns) {
  let column = 0;
  let at = 0;
  while (column < columns && (line[at] === " " || line[at] === "\t")) column = advance(column, line[at++]);
  return " ".repeat(Math.max(column - columns, 0)) + line.slice(at);
}

function splitCells(line) {
  const cells = line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function alignmentOf(ruler) {
  if (ruler.endsWith(":")) return ruler.startsWith(":") ? "center" : "right";
  return ruler.startsWith(":") ? "left" : null;
}
