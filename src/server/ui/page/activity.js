// What the whole server is doing, read from /metrics while the plots can be seen.

import { readMetrics } from "./api.js";
import { byId } from "./dom.js";
import { storedKey } from "./key.js";
import { format, Plot } from "./plot.js";

const INTERVAL_MS = 1000;
const LANES = ["interactive", "batch", "background"];
const OUTCOMES = ["hit", "prefetched", "miss"];
const USES = ["experts", "pages"];

const plots = {
  speed: new Plot("Tokens a second", LANES),
  running: new Plot("Running", LANES),
  waiting: new Plot("Waiting", LANES),
  cache: new Plot("Cache pages", ["held", "cached"]),
  lookUps: new Plot("Experts a second", OUTCOMES),
  elastic: new Plot("Elastic memory, MiB", USES),
};
let previous = null; // the last reading's time, and its counts
let refusedKey; // every reading with it would add a refusal to the server's log

export async function watchActivity() {
  const section = byId("activity");
  section.append(...Object.values(plots).map((plot) => plot.node));
  showExperts(false);
  for (;;) {
    const key = storedKey();
    if (document.hidden || section.offsetParent === null || key === refusedKey) {
      previous = null;
    } else {
      await update().catch((error) => {
        if (error.status === 401) refusedKey = key;
        previous = null;
        clearPlots();
        byId("activity-state").textContent = error.status === 401 ? "needs the API key" : "no answer";
      });
    }
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}

// Only a model whose experts are not all resident has these.
function showExperts(isShown) {
  plots.lookUps.node.hidden = plots.elastic.node.hidden = !isShown;
}

function clearPlots() {
  for (const plot of Object.values(plots)) plot.clear();
}

async function update() {
  const samples = parseSamples(await readMetrics());
  const time = performance.now();
  // Over all models.
  const total = (metric, label, value) =>
    samples
      .filter(({ name, labels }) => name === metric && labels[label] === value)
      .reduce((sum, sample) => sum + sample.value, 0);
  const byLane = (metric) => LANES.map((lane) => total(metric, "lane", lane));

  const generated = byLane("turing_generated_tokens_total");
  const lookUps = OUTCOMES.map((outcome) => total("turing_expert_lookups_total", "outcome", outcome));
  if (previous) {
    const seconds = (time - previous.time) / 1000;
    const rates = (counts, before) => counts.map((count, at) => Math.max(count - before[at], 0) / seconds);
    plots.speed.add(time, rates(generated, previous.generated));
    const [hit, prefetched, miss] = rates(lookUps, previous.lookUps);
    plots.lookUps.add(time, [hit, prefetched, miss]);
    const all = hit + prefetched + miss;
    if (all > 0) plots.lookUps.note.textContent = `${format((100 * hit) / all)}% hit`;
  } else {
    clearPlots(); // or a line would cross the gap
  }
  previous = { time, generated, lookUps };
  plots.running.add(time, byLane("turing_requests_running"));
  plots.waiting.add(time, byLane("turing_requests_waiting"));
  const [held, cached, free] = ["held", "cached", "free"].map((state) =>
    total("turing_cache_pages", "state", state),
  );
  plots.cache.add(time, [held, cached]);
  plots.cache.note.textContent = `${format(free)} free`;
  const split = USES.map((use) => total("turing_elastic_bytes", "use", use) / 2 ** 20);
  showExperts(split.some((size) => size > 0));
  plots.elastic.add(time, split);
  byId("activity-state").textContent = "last minute";
}

// Those samples of Prometheus's text format that have labels. Their values stay escaped.
function parseSamples(text) {
  return Array.from(text.matchAll(/^(\w+)\{(.*)\} (\S+)/gm), ([, name, labels, value]) => ({
    name,
    labels: Object.fromEntries(
      Array.from(labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g), (pair) => pair.slice(1)),
    ),
    value: Number(value),
  }));
}
