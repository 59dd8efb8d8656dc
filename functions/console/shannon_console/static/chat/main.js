// Entry point of the playground: tracks the open conversation and connects the modules.
//
//   conversation  the open conversation and its actions
//   composer      the message input, with `attachments`
//   settings      the model and its options
//   request       builds a request from the turns
//   run           streams one response, through `api`
//   turns         renders a turn, with `markdown`
//   list, store   the saved conversations
//
// The URL fragment holds the id of the open conversation, so history navigation and reloads restore it.

import { getById, onClick } from "../page.js";
import * as composer from "./composer.js";
import * as conversation from "./conversation.js";
import { generateId } from "./page-data.js";
import { getChatLabel, showList } from "./list.js";
import { activeRuns } from "./run.js";
import * as settings from "./settings.js";
import * as store from "./store.js";
import { enableAutoScroll } from "./turns.js";

let chats = await store.readChats();
const findChat = (id) => chats.find((chat) => chat.id === id);
const refreshList = () => showList(chats.sort((a, b) => b.updated - a.updated), conversation.chat, { renameChat, deleteChat });

/** Return an empty chat, reusing one if it exists, with the form's current settings. */
function getOrCreateBlankChat() {
  const chat = chats.find((chat) => !getChatLabel(chat)) ?? { id: generateId(), title: "", draft: { text: "", files: [] } };
  if (!chats.includes(chat)) chats.push(chat);
  return Object.assign(chat, { settings: settings.readForm(), updated: Date.now() });
}

function openChat(chat) {
  history.replaceState(null, "", `#${chat.id}`);
  const loaded = conversation.openChat(chat);
  refreshList();
  return loaded;
}

function renameChat(id, title) {
  store.saveChat(Object.assign(findChat(id), { title }));
  refreshList();
}

function deleteChat(id) {
  activeRuns.get(id)?.discard();
  store.deleteChat({ id });
  chats = chats.filter((chat) => chat.id !== id);
  if (conversation.chat.id === id) openChat(getOrCreateBlankChat());
  else refreshList();
}

/** Reload the conversation `id` after another tab has saved or deleted it. */
async function syncChat(id) {
  const savedChat = (await store.readChats()).find((chat) => chat.id === id);
  const localChat = findChat(id);
  if (!savedChat) return localChat && deleteChat(id);
  if (!localChat) chats.push(savedChat);
  else if (savedChat.updated >= localChat.updated) Object.assign(localChat, savedChat);
  if (localChat === conversation.chat) conversation.openChat(localChat);
  refreshList();
}

function saveAndCheckFiles() {
  conversation.saveChat();
  conversation.checkFiles();
}

store.onFailure(() => (getById("save-error").hidden = false));
store.onOtherTabChange(syncChat);
conversation.onSave(refreshList);
settings.onChange(saveAndCheckFiles);
composer.bindEvents({
  onSend: conversation.sendDraft,
  onStop: () => activeRuns.get(conversation.chat.id)?.stop(),
  onInput: conversation.saveChat,
  onFilesChange: saveAndCheckFiles,
  restoreFile: conversation.restoreFile,
  getEarlierFiles: conversation.listFiles,
});
onClick("view-code", conversation.showCodeDialog);
onClick("new-chat", () => {
  if (getChatLabel(conversation.chat)) history.pushState(null, "");
  openChat(getOrCreateBlankChat());
  conversation.saveChat();
  composer.focusInput();
});
document.addEventListener("submit", (event) => event.target.method === "dialog" || event.preventDefault());
addEventListener("hashchange", () => findChat(location.hash.slice(1)) && openChat(findChat(location.hash.slice(1))));
addEventListener("pagehide", () => activeRuns.forEach((run) => run.handlePageHide()));
enableAutoScroll(getById("scroll-container"), getById("turns"));

await openChat(findChat(location.hash.slice(1)) ?? chats[0] ?? getOrCreateBlankChat());
for (const control of document.querySelectorAll("[data-enable-on-load]")) control.disabled = false;
