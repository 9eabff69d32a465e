// A question and its reply, on the page.

import { contentOf, thumbnail } from "./attachments.js";
import { copyButton } from "./copy.js";
import { element } from "./dom.js";
import { showMarkdown } from "./markdown.js";
import { Reply } from "./reply.js";
import { Thought } from "./thought.js";

// Each drawing reads the whole reply. Resting this many times as long keeps their share of the time constant.
const REST_FACTOR = 10;
const MIN_REST_MS = 30;

export class Turn {
  reply = new Reply();

  #thought = new Thought();
  #answer = element("div", [], { class: "markdown" });
  #problem = element("p", [], { class: "problem", role: "alert" });
  #figures = element("div", [], { class: "figures" });
  #copy = copyButton(() => this.reply.text);
  #timer = null;
  #rest = MIN_REST_MS;

  constructor(question, attachments, onRetry) {
    this.content = contentOf(question, attachments);
    const retry = element("button", ["Retry"], { class: "quiet retry" });
    retry.onclick = onRetry;
    const shown = element("ul", attachments.map(thumbnail), { class: "attachments" });
    const asked = element("p", [question], { class: "question", dir: "auto" });
    asked.hidden = !question.trim();
    const footer = element("footer", [this.#figures, this.#copy, retry]);
    const parts = [shown, asked, this.#thought.node, this.#answer, this.#problem, footer];
    this.node = element("article", parts, { class: "turn" });
  }

  // Replaces the reply.
  async ask(fields) {
    this.reply = new Reply();
    this.#draw();
    await this.reply.receive(fields, () => (this.#timer ??= setTimeout(() => this.#draw(), this.#rest)));
    this.#draw();
    this.#figures.replaceChildren(...this.reply.figures().map((figure) => element("span", [figure])));
  }

  showLeftOut() {
    this.#figures.replaceChildren(element("span", ["Not answered, so the model no longer sees this message"]));
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const start = performance.now();
    const { text, error, isComplete } = this.reply;
    this.node.ariaBusy = !isComplete;
    this.#thought.show(this.reply);
    showMarkdown(this.#answer, text, !isComplete);
    this.#problem.hidden = !error;
    this.#problem.textContent = error;
    this.#copy.hidden = !text;
    this.#rest = Math.max(MIN_REST_MS, REST_FACTOR * (performance.now() - start));
  }
}
