// One streamed reply, and its figures as the browser saw them.

import { streamChat } from "./api.js";

// A reply that arrives in one burst has no speed to measure.
const MIN_TIMED_MS = 20;

export class Reply {
  thought = "";
  text = "";
  error = "";
  isComplete = false; // nothing more will come

  #model;
  #usage;
  #finishReason;
  #times = {};
  #abort = new AbortController();

  async receive(fields, onGrowth) {
    this.#model = fields.model;
    this.#times.start = performance.now();
    try {
      for await (const chunk of streamChat(fields, this.#abort.signal)) {
        this.#add(chunk);
        onGrowth();
      }
    } catch (error) {
      if (!this.#abort.signal.aborted) this.error = error.message;
    }
    this.isComplete = true;
  }

  stop() {
    this.#abort.abort();
  }

  // As a later request repeats it.
  message() {
    return { role: "assistant", content: this.text, reasoning_content: this.thought || undefined };
  }

  figures() {
    const figures = [this.#model];
    if (this.#abort.signal.aborted) figures.push("stopped");
    if (this.#finishReason === "length") figures.push("cut off at the length limit");
    const { start, first, last } = this.#times;
    const usage = this.#usage;
    if (usage?.completion_tokens > 1 && last - first >= MIN_TIMED_MS) {
      figures.push(`${((1000 * (usage.completion_tokens - 1)) / (last - first)).toFixed(1)} tokens/s`);
    }
    if (first) figures.push(`first token ${Math.round(first - start)} ms`);
    if (usage) figures.push(`${usage.prompt_tokens_details.cached_tokens} of ${usage.prompt_tokens} cached`);
    return figures;
  }

  #add({ choices: [choice], usage }) {
    this.#usage = usage ?? this.#usage;
    if (!choice) return;
    this.thought += choice.delta.reasoning_content ?? "";
    this.text += choice.delta.content ?? "";
    this.#finishReason = choice.finish_reason;
    this.#times.last = performance.now();
    if (this.thought || this.text) this.#times.first ??= this.#times.last;
  }
}
