// The server's endpoints. Addresses are relative to the page, so that a proxy may add a prefix.

import { askForKey, storedKey } from "./key.js";

// Its message is written for the user. `status` is 0 when HTTP gave none.
export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export async function listModels() {
  const response = await requestWithKey("v1/models");
  const { data } = await response.json();
  return data.filter(({ task = "generate" }) => task === "generate");
}

export async function readMetrics() {
  return (await request("metrics")).text();
}

// Yields the chunks of a chat completion.
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const headers = { "Content-Type": "application/json" };
  const response = await requestWithKey("v1/chat/completions", { method: "POST", headers, body, signal });
  for await (const line of readLines(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ApiError(`The server gave up: ${chunk.error.message}`);
    yield chunk;
  }
  throw new ApiError("The connection broke before the reply was complete.");
}

// Ends early when the connection breaks.
async function* readLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

async function requestWithKey(path, options) {
  for (;;) {
    try {
      return await request(path, options);
    } catch (error) {
      if (error.status !== 401 || !(await askForKey())) throw error;
    }
  }
}

async function request(path, options = {}) {
  const headers = { ...options.headers };
  if (storedKey()) headers.Authorization = `Bearer ${storedKey()}`;
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(() => {
    throw new ApiError("The server cannot be reached.");
  });
  if (!response.ok) throw new ApiError(await explain(response), response.status);
  return response;
}

async function explain(response) {
  const { status } = response;
  if (status === 401) return "This server needs an API key.";
  const body = await response.json().catch(() => null); // a proxy's refusal is not JSON
  const cause = body?.error?.message ?? `HTTP status ${status}`;
  if (status !== 429 && status !== 503) return `The request failed: ${cause}`;
  const seconds = Number(response.headers.get("Retry-After"));
  return `The server is busy: ${cause}. Try again ${seconds ? `in ${seconds} s` : "soon"}.`;
}
