// Markdown within a block: code, links, emphasis and line breaks, after CommonMark. HTML stays text.

import { element } from "./dom.js";

// Past these, delimiters stay text. They bound the depth of the result and the search for an opener.
const MAX_OPENERS = 32;
const MAX_RUN = 6;

const MARKUP = /\\[!-\/:-@[-`{-~\n]|\n|`+|\*+|_+|~~+|!?\[|\]|<(?:https?|mailto):[^\s<>]+>|\bhttps?:\/\//g;
const DESTINATION = /\(\s*(?:<([^<>\n]+)>|((?:[^\s()]|\([^\s()]*\))+))(?:\s+(?:"[^"]*"|'[^']*'))?\s*\)/y;
const REST_OF_ADDRESS = /(?:[^\s<>()[\]"`*\u3000-\u303f\uff00-\uffef]|\([^\s()]*\))*(?<![.,:;!?'_~])/y;
const SAFE_ADDRESS = /^(?:https?:\/\/|mailto:)/i;

// Returns strings and elements.
export function renderInline(text) {
  return new Scanner(text).scan();
}

class Scanner {
  pieces = []; // strings, elements and runs of delimiters
  brackets = []; // where in `pieces` a link may start
  at = 0;
  lastTicks = new Map(); // by its length, where the last run of backticks starts

  constructor(text) {
    this.text = text;
    for (const run of text.matchAll(/`+/g)) this.lastTicks.set(run[0].length, run.index);
  }

  scan() {
    for (let match; (match = this.find(MARKUP)); ) {
      this.pieces.push(this.text.slice(this.at, match.index));
      this.at = match.index + match[0].length;
      const piece = this.read(match[0]);
      this.pieces.push(piece);
    }
    this.pieces.push(this.text.slice(this.at));
    return emphasise(this.pieces);
  }

  find(pattern, from = this.at) {
    pattern.lastIndex = from;
    return pattern.exec(this.text);
  }

  read(markup) {
    if (markup.endsWith("\n")) return element("br");
    switch (markup[0]) {
      case "\\":
        return markup[1];
      case "`":
        return this.readCode(markup);
      case "!":
      case "[":
        return this.openLink(markup);
      case "]":
        return this.closeLink();
      case "<":
        return this.brackets.length ? markup : link(markup.slice(1, -1));
      case "h":
        return this.brackets.length ? markup : this.readAddress(markup);
      default:
        return this.readRun(markup);
    }
  }

  readCode(ticks) {
    if (!(this.lastTicks.get(ticks.length) >= this.at)) return ticks;
    let closing = this.find(/`+/g);
    while (closing[0] !== ticks) closing = this.find(/`+/g, closing.index + closing[0].length);
    const code = this.text.slice(this.at, closing.index).replaceAll("\n", " ");
    this.at = closing.index + ticks.length;
    const isPadded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    return element("code", [isPadded ? code.slice(1, -1) : code]);
  }

  openLink(bracket) {
    this.brackets.push(this.pieces.length);
    return bracket;
  }

  // An image becomes a link too: fetching it would send whatever a model wrote in its address.
  closeLink() {
    const start = this.brackets.pop();
    const destination = start !== undefined && this.find(DESTINATION);
    const address = destination && (destination[1] ?? destination[2]);
    if (!address || !SAFE_ADDRESS.test(address)) return "]";
    this.at += destination[0].length;
    this.brackets = []; // links do not nest
    return link(address, emphasise(this.pieces.splice(start).slice(1)));
  }

  readAddress(scheme) {
    const [rest] = this.find(REST_OF_ADDRESS);
    this.at += rest.length;
    return rest ? link(scheme + rest) : scheme;
  }

  readRun(run) {
    if (run.length > MAX_RUN || run.startsWith("~~~")) return run;
    const start = this.at - run.length;
    const before = weightOf([...this.text.slice(Math.max(start - 2, 0), start)].at(-1));
    const after = weightOf([...this.text.slice(this.at, this.at + 2)][0]);
    const isInWord = run[0] === "_" && before === WORD && after === WORD;
    const opens = !isInWord && after !== SPACE && after >= before;
    const closes = !isInWord && before !== SPACE && before >= after;
    return { mark: run[0], length: run.length, unused: run.length, opens, closes };
  }
}

// A run of delimiters leans towards its heavier neighbour.
const [SPACE, PUNCTUATION, WORD] = [0, 1, 2];

function weightOf(character = " ") {
  if (/\s/.test(character)) return SPACE;
  return /[\p{P}\p{S}]/u.test(character) ? PUNCTUATION : WORD;
}

function link(address, label = []) {
  const attributes = { href: address, title: address, target: "_blank", rel: "noopener noreferrer" };
  return element("a", label.length > 0 ? label : [address], attributes);
}

// Pairs the runs of delimiters among `pieces`.
function emphasise(pieces) {
  const done = [];
  const openers = []; // indices in `done`
  for (const piece of pieces) {
    while (piece.closes && piece.unused > 0) {
      const found = openers.findLastIndex((index) => pairs(done[index], piece));
      if (found < 0) break;
      const opener = done[openers[found]];
      const used = Math.min(opener.unused, piece.unused, 2);
      const tag = piece.mark === "~" ? "s" : used === 2 ? "strong" : "em";
      const content = settle(done.splice(openers[found] + 1));
      done.push(element(tag, content));
      opener.unused -= used;
      piece.unused -= used;
      openers.length = opener.unused > 0 ? found + 1 : found;
    }
    if (piece.opens && piece.unused > 0) openers.push(done.length);
    if (openers.length > MAX_OPENERS) openers.shift();
    done.push(piece);
  }
  return settle(done);
}

// CommonMark's rule of three keeps the inner pair of *a**b**c* together.
function pairs(opener, closer) {
  const isAmbiguous = (opener.closes || closer.opens) && (opener.length + closer.length) % 3 === 0;
  return opener.mark === closer.mark && !(isAmbiguous && closer.length % 3 !== 0);
}

// Delimiters that found no partner become text, and neighbouring texts become one.
function settle(pieces) {
  const nodes = [];
  for (const piece of pieces) {
    const node = piece.mark ? piece.mark.repeat(piece.unused) : piece;
    if (typeof node === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += node;
    else if (node) nodes.push(node);
  }
  return nodes;
}
