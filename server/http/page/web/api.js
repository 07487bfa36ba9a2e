// Calls the server. Every URL is relative, so that the page works under a proxy's path.

import { asSentence } from "./format.js";
import { browserStore, tabStore } from "./storage.js";

const STATUS_TIMEOUT_MS = 15_000;

let key = tabStore.read("key") ?? browserStore.read("key");

export const hasKey = () => key !== null;

// A key lasts as long as the tab, unless it is remembered. Null forgets it.
export function setKey(value, remember = false) {
  key = value;
  tabStore.remove("key");
  browserStore.remove("key");
  if (value !== null) (remember ? browserStore : tabStore).write("key", value);
}

// The server answered, but with an error. Any other exception means that it was not reached.
export class ServerError extends Error {
  constructor(error, status) {
    super(asSentence(error?.message ?? `the server answered with status ${status}`));
    this.status = status;
    this.code = error?.code;
  }
}

async function call(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (key !== null) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // a proxy's errors are seldom JSON
  throw new ServerError(body?.error, response.status);
}

export async function fetchStatus() {
  return (await call("status", { signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) })).json();
}

// Yields the chunks of a streamed completion, and throws if the stream breaks off.
export async function* streamChunks(path, request, signal) {
  const body = JSON.stringify({
    ...request,
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  });
  const response = await call(path, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ServerError(chunk.error);
      yield chunk;
    }
  }
  throw new Error("the stream ended early");
}
