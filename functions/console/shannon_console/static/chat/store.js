// Stores conversations in IndexedDB, in one database per user. Field names are part of the stored schema.
//
//   chats  { id, title, updated, settings, draft: { text, files } }
//   turns  { chatId, at, revision, question: { text, files }, reply, versions, unsentEdit }
//
// `at` is the turn's creation time, `reply` is the model's response, and `reply.ending` is its finish reason.
// `versions` lists each { question, reply } created by Retry and Edit, including the selected one.
// Each turn is a separate record, so writes are small and two tabs never overwrite each other's turns.

import { generateId, databaseName } from "./page-data.js";

const SCHEMA_VERSION = 1;
const tabChannel = new BroadcastChannel(databaseName);
const getTurnKeyRange = (chatId) => IDBKeyRange.bound([chatId, 0], [chatId, Infinity]);
let reportFailure = () => {};

const openRequest = indexedDB.open(databaseName, SCHEMA_VERSION);
openRequest.onupgradeneeded = () => {
  openRequest.result.createObjectStore("chats", { keyPath: "id" });
  openRequest.result.createObjectStore("turns", { keyPath: ["chatId", "at"] });
};
// If null, the chat works without persistence and shows a warning.
const database = await promisifyRequest(openRequest).catch(() => null);

function promisifyRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

const readAllRecords = async (storeName, range) =>
  database ? promisifyRequest(database.transaction(storeName).objectStore(storeName).getAll(range)) : [];

/** Run `applyChange` in one transaction. Commit explicitly, so that the write completes even during page unload. */
function runWriteTransaction(chatId, applyChange) {
  try {
    const transaction = database.transaction(["chats", "turns"], "readwrite");
    transaction.oncomplete = () => tabChannel.postMessage(chatId);
    transaction.onabort = reportFailure;
    applyChange(transaction.objectStore("chats"), transaction.objectStore("turns"));
    transaction.commit();
  } catch {
    reportFailure();
  }
}

export const readChats = async () => (await readAllRecords("chats")).sort((a, b) => b.updated - a.updated);
export const readTurns = (chatId) => readAllRecords("turns", getTurnKeyRange(chatId));

export const saveChat = (chat) => runWriteTransaction(chat.id, (chats) => chats.put(chat));
export const saveTurn = (turn) => runWriteTransaction(turn.chatId, (_, turns) => turns.put(Object.assign(turn, { revision: generateId() })));
export const deleteTurn = ({ chatId, at }) => runWriteTransaction(chatId, (_, turns) => turns.delete([chatId, at]));
export const deleteChat = ({ id }) =>
  runWriteTransaction(id, (chats, turns) => {
    chats.delete(id);
    turns.delete(getTurnKeyRange(id));
  });

export const onFailure = (listener) => (reportFailure = listener);
export const onOtherTabChange = (listener) => (tabChannel.onmessage = ({ data }) => listener(data));
