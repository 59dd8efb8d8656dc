// One in-flight response. It updates and periodically saves its turn, whichever conversation is open.
//
// While it runs, its tab holds a Web Lock named after the turn. A saved `reply` with no `ending` whose lock is free was
// therefore interrupted by a reload or a closed tab.

import { sleep } from "../page.js";
import * as api from "./api.js";
import { generateId } from "./page-data.js";
import { readTurns, saveTurn } from "./store.js";

const TICK_INTERVAL_MS = 500;
const SLOW_SECONDS = 5;
const MAX_MODEL_START_SECONDS = 40 * 60;
const STOP_TIMEOUT_MS = 6000; // the gateway stops within 3 s

export const activeRuns = new Map(); // this tab's runs, by conversation id
const watchedLocks = new Set(); // names of other tabs' locks that this tab is waiting on

/**
 * Add a version with `question` and an empty response to `turn`. Drop earlier versions that have the same
 * question and no text.
 */
export function addVersion(turn, question, { id, billed_by_calls }) {
  const reply = { model: id, byCall: billed_by_calls, requestId: generateId(), reasoning: "", text: "", sources: [], ending: null };
  const retained = turn.versions.filter((version) => version.reply.text || version.question !== question);
  return Object.assign(turn, { question, reply, versions: [...retained, { question, reply }] });
}

/** If the latest retry of `turn` produced no text, drop it and select the previous answer to the same question. */
function restorePreviousAnswer(turn) {
  const previous = turn.versions.findLast(({ question, reply }) => question === turn.question && reply.text);
  return previous && !turn.reply.text ? Object.assign(turn, previous, { versions: turn.versions.slice(0, -1) }) : turn;
}

export class ChatRun {
  #abortController = new AbortController();
  #lastChunkAt = Date.now(); // or the start time, before the first chunk
  #lastSavedAt = 0;
  #isModelStarting = false;
  #isInRetryDelay = false; // between retries of a `model_starting` error
  #isStopping = false;
  #cancelResult = Promise.resolve(false); // whether the gateway found the request
  #hasEnded = false;
  #isDiscarded = false;
  #onUpdate;

  /** Create a run for `turn`. `onUpdate` is called whenever the response or its status may have changed. */
  constructor(turn, onUpdate) {
    this.turn = turn;
    this.#onUpdate = onUpdate;
  }

  /**
   * Send `body` and stream the response into the turn. Resolve to the error if the request failed before
   * streaming.
   */
  async execute(body, translateError) {
    const { reply } = this.turn;
    const tickTimer = setInterval(() => this.#handleTick(), TICK_INTERVAL_MS);
    let chunks, rejection;
    activeRuns.set(this.turn.chatId, this);
    await navigator.locks.request(getLockName(this.turn), async () => {
      this.#persistTurn();
      try {
        await this.#consumeChunks((chunks = await this.#sendWithRetry(body)));
      } catch (error) {
        if (!this.#isStopping) Object.assign(reply, { ending: "failed", error: translateError(error).message });
        if (!chunks && !this.#isStopping) rejection = error;
        // The gateway may have received it despite the network error.
        if (!chunks && !error.status) api.cancelRequest(reply.requestId);
      }
      this.#hasEnded = true;
      const cancelled = await this.#cancelResult;
      if (cancelled || (this.#isStopping && !reply.ending)) reply.ending = "stopped";
      if (!reply.ending) markInterrupted(this.turn);
      reply.awaitsRow = Boolean(chunks) && (!reply.usage || (reply.byCall && cancelled));
      restorePreviousAnswer(this.turn);
      this.#persistTurn();
    });
    clearInterval(tickTimer);
    activeRuns.delete(this.turn.chatId);
    return rejection;
  }

  /**
   * Cancel the request through the API. Abort the connection only after STOP_TIMEOUT_MS, since on AWS a
   * disconnect does not stop generation.
   */
  async stop() {
    if (this.#isStopping) return;
    this.#isStopping = true;
    this.#onUpdate();
    if (this.#isInRetryDelay) return this.#abortController.abort();
    setTimeout(() => this.#abortController.abort(), STOP_TIMEOUT_MS);
    // Retry, since the gateway may not have received the request yet.
    while (!this.#hasEnded && !(await (this.#cancelResult = api.cancelRequest(this.turn.reply.requestId)))) await sleep(300);
  }

  /** Stop the run without saving it again, because its conversation is being deleted. */
  discard() {
    this.#isDiscarded = true;
    this.stop();
  }

  /** Save the turn and cancel the request before the page unloads. */
  handlePageHide() {
    this.#persistTurn();
    api.cancelRequest(this.turn.reply.requestId);
  }

  get status() {
    const { model, reasoning, text } = this.turn.reply;
    const idleSeconds = Math.floor((Date.now() - this.#lastChunkAt) / 1000);
    if (this.#isStopping) return "Stopping…";
    if (this.#isModelStarting) return `${model} is waking up, which can take 10 to 20 minutes (${Math.floor(idleSeconds / 60)} so far). Your message goes as soon as it is ready, and waiting costs nothing.`;
    if (idleSeconds < SLOW_SECONDS) return text ? "" : reasoning ? "Thinking…" : `Waiting for ${model}…`;
    if (text || reasoning) return `${model} is slow, and has sent nothing for ${idleSeconds} s.`;
    return `Still waiting for ${model} after ${idleSeconds} s. It may be busy, reading a long conversation, or serving your other requests first.`;
  }

  async #sendWithRetry(body) {
    const { signal } = this.#abortController;
    const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve));
    for (;;) {
      try {
        return await api.streamChat(this.turn.reply.requestId, body, signal);
      } catch (error) {
        const elapsedSeconds = (Date.now() - this.#lastChunkAt) / 1000;
        if (error.code !== "model_starting" || this.#isStopping || elapsedSeconds > MAX_MODEL_START_SECONDS) throw error;
        this.#isModelStarting = this.#isInRetryDelay = true;
        this.turn.reply.requestId = generateId(); // each attempt has its own usage record
        await Promise.race([sleep(1000 * (error.retrySeconds || 30)), aborted]);
        this.#isInRetryDelay = false;
      }
    }
  }

  async #consumeChunks(chunks) {
    const { reply } = this.turn;
    for await (const { choices, sources, usage } of chunks) {
      const [{ delta, finish_reason }] = choices;
      reply.reasoning += delta.reasoning_content ?? "";
      reply.text += delta.content ?? "";
      reply.sources = sources ?? reply.sources;
      if (finish_reason) Object.assign(reply, { usage, ending: finish_reason });
      this.#lastChunkAt = Date.now();
      this.#isModelStarting = false;
      this.#onUpdate();
    }
  }

  #handleTick() {
    this.#onUpdate();
    if (this.#lastChunkAt < this.#lastSavedAt && !this.#isModelStarting) return;
    this.#persistTurn();
  }

  #persistTurn() {
    this.#lastSavedAt = Date.now();
    if (!this.#isDiscarded) saveTurn(this.turn);
  }
}

const getLockName = ({ chatId, at }) => `reply ${chatId} ${at}`;
const listHeldLocks = async () => (await navigator.locks.query()).held.map(({ name }) => name);

/**
 * Return the current turns of `chatId`, marking interrupted ones. `onLockReleased` is called when another
 * tab's response ends.
 */
export async function loadTurns(chatId, onLockReleased) {
  // Query the locks before and after the read, so that a response that starts or ends during it is not marked
  // interrupted.
  const [locksBefore, storedTurns, locksAfter] = [await listHeldLocks(), await readTurns(chatId), await listHeldLocks()];
  const runningTurn = activeRuns.get(chatId)?.turn;
  const otherTurns = storedTurns.filter(({ at }) => at !== runningTurn?.at);
  for (const turn of otherTurns.filter(({ reply }) => !reply.ending)) {
    if ([...locksBefore, ...locksAfter].includes(getLockName(turn))) watchLock(getLockName(turn), onLockReleased);
    else saveTurn(restorePreviousAnswer(markInterrupted(turn)));
  }
  return runningTurn ? [...otherTurns, runningTurn].sort((a, b) => a.at - b.at) : otherTurns;
}

async function watchLock(lockName, onLockReleased) {
  if (watchedLocks.has(lockName)) return;
  watchedLocks.add(lockName);
  await navigator.locks.request(lockName, () => watchedLocks.delete(lockName));
  onLockReleased();
}

/** Mark `turn` as interrupted and cancel its request, so that it incurs no further cost. */
function markInterrupted(turn) {
  Object.assign(turn.reply, { ending: "interrupted", awaitsRow: true });
  api.cancelRequest(turn.reply.requestId);
  return turn;
}

/** Set `reply.usage` from the usage record, for a response whose stream gave no final usage. */
export async function fetchUsage(reply) {
  const record = await api.pollUsageRecord(reply.requestId);
  reply.awaitsRow = false;
  if (record) reply.usage = { ...record, balance_tokens: record.cost };
}
