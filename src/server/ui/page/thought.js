// A model's thought, as plain text that folds away.

import { element, patch } from "./dom.js";

export class Thought {
  #label = element("summary");
  #text = element("p", [], { dir: "auto" });
  #isReaders = false; // they have folded or unfolded it, so it stays as they left it

  node = element("details", [this.#label, this.#text], { class: "thought", hidden: "" });

  constructor() {
    this.#label.onclick = () => (this.#isReaders = true);
  }

  // It is open until there is an answer to read instead.
  show({ thought, text, isComplete }) {
    if (!thought) this.#isReaders = false;
    if (!this.#isReaders) this.node.open = !text;
    this.node.hidden = !thought;
    patch(this.#label, element("summary", [text || isComplete ? "Thought" : "Thinking…"]));
    patch(this.#text, element("p", [thought]));
  }
}
