// The playground's client for /v1. The API key is kept only in memory.

import { sleep, postJson, fetchOrThrow, root } from "../page.js";

let key;

async function refreshKey() {
  ({ key } = await postJson("key"));
}

async function callApi(path, options = {}) {
  const sendRequest = () =>
    fetchOrThrow(`${root}/v1/${path}`, {
      ...options,
      credentials: "omit",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${key}`, ...options.headers },
    });
  if (key) {
    try {
      return await sendRequest();
    } catch (error) {
      if (error.status !== 401) throw error; // on 401 the key was rotated: refresh it and retry
    }
  }
  await refreshKey();
  return sendRequest();
}

/**
 * Send `body` and resolve to the stream's chunks. The client chooses `requestId`, so it can cancel before the
 * response starts.
 */
export async function streamChat(requestId, body, signal) {
  await refreshKey(); // fails if the session has ended, which prevents further spending
  return iterateChunks(await callApi("chat/completions", { method: "POST", headers: { "x-request-id": requestId }, body, signal }));
}

/** Cancel `requestId` and resolve to whether the gateway found it. `keepalive` sends it even during page unload. */
export const cancelRequest = (requestId) =>
  callApi(`requests/${requestId}/cancel`, { method: "POST", body: "{}", keepalive: true }).then(
    () => true,
    () => false,
  );

/** Yield the parsed SSE chunks of `response`. Return without an error if the connection drops. */
async function* iterateChunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

/**
 * Poll with exponential backoff for the usage record of `requestId`, which is written shortly after the
 * request ends.
 */
export async function pollUsageRecord(requestId) {
  for (let delayMs = 250; delayMs < 70_000; delayMs *= 2) {
    await sleep(delayMs);
    const { data } = await (await callApi("usage?limit=50")).json();
    const record = data.find((record) => record.request_id === requestId);
    if (record) return record;
  }
}
