// The open conversation: displays its turns, and sends, retries, edits and deletes them.
//
// A turn is saved before its request is sent. A ChatRun holds a reference to its turn, so it continues while another
// conversation is open, and is displayed again when its own is reopened.

import { getById, showConfirmDialog, postJson, showLocalTimes } from "../page.js";
import * as composer from "./composer.js";
import { formatCount } from "./page-data.js";
import { deriveTitle } from "./list.js";
import { buildSnippetRequest, prepareRequest, findUnreadableFiles } from "./request.js";
import { ChatRun, addVersion, fetchUsage, activeRuns, loadTurns } from "./run.js";
import * as settings from "./settings.js";
import * as store from "./store.js";
import { TurnView } from "./turns.js";

export let chat;
let turns = [];
let views = new Map(); // by turn
let isOpening = false;
let isPreparing = false;
const costRequested = new WeakSet(); // responses whose cost has been requested
let saveListener = () => {};

export const onSave = (listener) => (saveListener = listener);
export const listFiles = () => turns.flatMap(({ question }) => question.files);
const getTurnsWithDraft = () => [...turns, { question: composer.getDraft() }];
const isBusy = () => isOpening || isPreparing || activeRuns.has(chat.id) || turns.some(({ reply }) => !reply.ending);

export async function openChat(nextChat) {
  const isDifferentChat = nextChat.id !== chat?.id;
  chat = nextChat;
  if (isDifferentChat) showTurns([]);
  isOpening = true;
  settings.writeForm(chat.settings);
  composer.showDraft(chat.draft);
  const savedTurns = await loadTurns(nextChat.id, () => chat === nextChat && openChat(nextChat));
  if (chat !== nextChat) return;
  isOpening = false;
  const findUnchanged = (turn) => turns.find(({ revision }) => revision === turn.revision);
  showTurns(savedTurns.map((turn) => findUnchanged(turn) ?? turn));
  if (isDifferentChat) getById("scroll-container").scrollTo(0, getById("scroll-container").scrollHeight);
  checkFiles();
  for (const turn of turns.filter(({ reply }) => reply.awaitsRow && !costRequested.has(reply))) showCost(turn);
}

/** Save the current draft and settings, merged with `changes`. */
export function saveChat(changes = {}) {
  store.saveChat(Object.assign(chat, { settings: settings.readForm(), draft: composer.getDraft(), updated: Date.now() }, changes));
  saveListener();
}

/** Display `nextTurns`, reusing each existing view except that of `changedTurn`. */
function showTurns(nextTurns, changedTurn) {
  const actions = { retryTurn, editTurn, selectNextVersion, deleteTurn, restoreFile, saveTurn: store.saveTurn };
  turns = nextTurns;
  views = new Map(turns.map((turn) => [turn, (turn !== changedTurn && views.get(turn)) || new TurnView(turn, actions)]));
  getById("turns").replaceChildren(...[...views.values()].map(({ node }) => node));
  turns.toReversed().forEach(showResponse); // the newest is in view, so it is rendered first
  composer.setRunning(activeRuns.has(chat.id));
}

function showResponse(turn) {
  views.get(turn)?.update(turn.reply.ending ? "" : (activeRuns.get(turn.chatId)?.status ?? "This reply is arriving in another tab."));
}

/** Build the request for the last of `requestTurns`. On failure, show the error and return a falsy value. */
async function buildRequest(requestTurns, { newSeed = false } = {}) {
  if (isBusy()) return composer.showError("A reply is under way. Wait for it, or stop it.");
  const [options, originalChat] = [settings.getRequestOptions(), chat];
  if (!options) return null;
  if (newSeed && options.model.applies.includes("seed")) options.fields.seed = Math.floor(Math.random() * 2 ** 31);
  composer.showError();
  isPreparing = true;
  const request = await prepareRequest(requestTurns, options).catch(showRequestError);
  isPreparing = false;
  return request && chat === originalChat ? { ...request, options } : null;
}

export async function sendDraft() {
  const question = composer.getDraft();
  if (composer.isDraftEmpty(question) || isPreparing) return;
  const [originalChat, request] = [chat, await buildRequest(getTurnsWithDraft())];
  if (!request) return;
  const turn = { chatId: chat.id, at: Math.max(Date.now(), (turns.at(-1)?.at ?? 0) + 1), versions: [] };
  const wasUntitled = !chat.title;
  const completion = runTurn(turn, question, [...turns, turn], request);
  store.saveTurn(turn); // before the draft is cleared
  const latestDraft = composer.getDraft(); // may include input added while the request was being built
  composer.showDraft({ text: latestDraft.text.replace(question.text, ""), files: latestDraft.files.filter((file) => !question.files.includes(file)) });
  saveChat({ title: chat.title || deriveTitle(question) });
  getById("scroll-container").scrollTo(0, getById("scroll-container").scrollHeight);
  const rejection = await completion;
  if (!(rejection?.status < 500) || chat.id !== originalChat.id) return;
  // The gateway rejected the request with a 4xx status, so restore the message to the composer for editing.
  const currentDraft = composer.getDraft();
  composer.showDraft({ text: [question.text, currentDraft.text].filter(Boolean).join("\n"), files: [...question.files, ...currentDraft.files] });
  saveChat(wasUntitled ? { title: "" } : {});
  discardTurn(turn);
  showRequestError(request.translateError(rejection), request.options);
}

const retryTurn = (turn) => editTurn(turn, turn.question);

/** Resend `turn` with `question`, using the earlier turns as context. Later turns are unchanged. */
async function editTurn(turn, question) {
  if (composer.isDraftEmpty(question)) return;
  const request = await buildRequest([...turns.slice(0, turns.indexOf(turn)), { question }], { newSeed: true });
  if (!request) return;
  if (question !== turn.question) turn.unsentEdit = null;
  const rejection = await runTurn(turn, question, turns, request);
  if (rejection?.status < 500 && views.has(turn)) showRequestError(request.translateError(rejection), request.options);
}

async function runTurn(turn, question, nextTurns, { body, options, translateError }) {
  const { reply } = addVersion(turn, question, options.model);
  const completion = new ChatRun(turn, () => showResponse(turn)).execute(body, translateError);
  showTurns(nextTurns, turn);
  const rejection = await completion;
  if (turn.reply !== reply && views.has(turn)) {
    showTurns(turns, turn); // the previous version was restored
    composer.showError(reply.error);
  }
  composer.setRunning(activeRuns.has(chat.id));
  showResponse(turn);
  getById("progress").textContent = rejection ? "" : (reply.error ?? `Reply: ${reply.text}`);
  showCost(turn);
  return rejection;
}

/** Select the next version of `turn`. Later requests send the selected version. */
function selectNextVersion(turn) {
  const { versions } = turn;
  store.saveTurn(Object.assign(turn, versions[(versions.findIndex(({ reply }) => reply === turn.reply) + 1) % versions.length]));
  showTurns(turns, turn);
  views.get(turn).node.querySelector(".version").focus();
  checkFiles();
  if (turn.reply.awaitsRow) showCost(turn);
}

async function deleteTurn(turn) {
  if (!turn.reply.ending || !(await showConfirmDialog("delete-turn"))) return;
  discardTurn(turn);
  checkFiles();
  composer.focusInput();
}

function discardTurn({ chatId, at }) {
  store.deleteTurn({ chatId, at });
  showTurns(turns.filter((turn) => turn.at !== at));
}

async function showCost(turn) {
  const { reply } = turn;
  costRequested.add(reply);
  try {
    if (reply.awaitsRow) {
      await fetchUsage(reply);
      if (views.has(turn) && turn.reply === reply) store.saveTurn(turn);
      showResponse(turn);
    }
    const { balance, html } = await postJson("standing");
    getById("balance").textContent = formatCount(balance);
    getById("quota-notices").innerHTML = html;
    showLocalTimes(getById("quota-notices"));
  } catch {
    // The next response refreshes the cost and the balance.
  }
}

/** Show an error immediately if the selected model cannot read an attachment, or clear the error. */
export function checkFiles() {
  const requestError = findUnreadableFiles(getTurnsWithDraft(), settings.getSelectedModel());
  if (requestError) showRequestError(requestError);
  else composer.showError();
}

function showRequestError({ message, code, files = [], suggestedModel }, options) {
  const actions = {};
  if (suggestedModel) actions[`Switch to ${suggestedModel.id}`] = () => switchModel(suggestedModel);
  if (files.length) actions[`Leave the ${files.length > 1 ? "files" : "file"} out`] = () => setFilesExcluded(files, true);
  composer.showError(code === "insufficient_quota" ? `${message}. ${describeReservation(options)}` : message, actions);
}

function describeReservation({ model, fields }) {
  if (model.billed_by_calls) return `${model.id} needs a coder call. The other models spend tokens.`;
  const searchNote = fields.web_search ? ", plus any price of its web search" : "";
  return `This message needs ${formatCount(fields.max_tokens ?? model.default_max_tokens)} tokens free${searchNote}. A lower Max tokens needs fewer.`;
}

function switchModel({ id }) {
  settings.writeForm({ ...settings.readForm(), model: id });
  saveChat();
  checkFiles();
  composer.focusInput();
}

export const restoreFile = (file) => setFilesExcluded([file], false);

function setFilesExcluded(files, leftOut) {
  for (const file of files) file.leftOut = leftOut;
  for (const turn of turns.filter(({ question }) => question.files.some((file) => files.includes(file)))) {
    store.saveTurn(turn);
    views.get(turn).showFiles();
  }
  composer.showDraft(composer.getDraft());
  saveChat();
  checkFiles();
  composer.focusInput();
}

/** Show snippets for the request that Send would make or, if the draft is empty, for the previous request. */
export async function showCodeDialog() {
  const options = settings.getRequestOptions();
  if (!options) return;
  const requestTurns = composer.isDraftEmpty(composer.getDraft()) ? turns : getTurnsWithDraft();
  const example = [{ question: { text: "Hello", files: [] } }];
  getById("snippets").innerHTML = (await postJson("code", buildSnippetRequest(requestTurns.length ? requestTurns : example, options))).html;
  getById("code").showModal();
}
