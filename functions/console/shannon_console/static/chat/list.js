// The conversation list, with its open, rename, export and delete actions.

import { getById, showConfirmDialog, cloneTemplate, onClick } from "../page.js";
import { readDataUrl } from "./attachments.js";
import { readTurns } from "./store.js";
import { downloadBlob } from "./turns.js";

const MAX_TITLE_CHARS = 80;

export function deriveTitle({ text, files }) {
  const prefix = text.trim().slice(0, 2 * MAX_TITLE_CHARS).replace(/\s+/g, " ");
  return [...prefix].slice(0, MAX_TITLE_CHARS).join("") || (files[0]?.name ?? "");
}

/** Return the title of `chat`, or one derived from its draft. An empty chat has no label and is not listed. */
export const getChatLabel = (chat) => chat.title || deriveTitle(chat.draft);

export function showList(chats, currentChat, { renameChat, deleteChat }) {
  const items = chats.filter(getChatLabel).map((chat) => {
    const item = cloneTemplate("conversation");
    const [link, renameButton, exportButton, deleteButton] = item.children;
    Object.assign(link, { href: `#${chat.id}`, textContent: getChatLabel(chat), title: getChatLabel(chat) });
    link.ariaCurrent = chat === currentChat ? "true" : null;
    onClick(renameButton, async () => {
      getById("new-title").value = getChatLabel(chat);
      const confirmation = showConfirmDialog("rename");
      getById("new-title").select();
      if ((await confirmation) && getById("new-title").value.trim()) renameChat(chat.id, getById("new-title").value.trim());
    });
    onClick(exportButton, () => exportChat(chat));
    onClick(deleteButton, async () => {
      getById("delete-chat-name").textContent = getChatLabel(chat);
      if (await showConfirmDialog("delete-chat")) deleteChat(chat.id);
    });
    return item;
  });
  getById("conversations").replaceChildren(...items);
}

/** Close an unterminated code fence in `text`, which would otherwise extend over the rest of the export. */
const closeCodeFences = (text) => (text.match(/^ *```/gm)?.length % 2 ? `${text}\n\`\`\`` : text);

/** Download `chat` as one Markdown file, with attachments embedded as data URLs in reference links. */
async function exportChat(chat) {
  const parts = [`# ${getChatLabel(chat)}`];
  const linkDefinitions = [];
  async function addQuestion(heading, { text, files }) {
    parts.push(`## ${heading}`);
    for (const file of files) {
      const label = `attachment-${linkDefinitions.length + 1}`;
      parts.push(`${file.kind === "image" ? "!" : ""}[${file.name.replace(/[[\]\\]/g, "\\$&")}][${label}]`);
      linkDefinitions.push(`[${label}]: ${await readDataUrl(file)}`);
    }
    parts.push(text);
  }
  if (chat.settings.system) parts.push("## System prompt", chat.settings.system);
  for (const { question, reply } of await readTurns(chat.id)) {
    await addQuestion("You", question);
    parts.push(`## ${reply.model}`, reply.reasoning && reply.reasoning.replace(/^/gm, "> "), closeCodeFences(reply.text), reply.error);
    parts.push(reply.sources.map(({ index, title, url }) => `${index}. ${title} <${url}>`).join("\n"));
  }
  if (deriveTitle(chat.draft)) await addQuestion("Not sent", chat.draft);
  const text = `${[...parts, ...linkDefinitions].filter(Boolean).join("\n\n")}\n`;
  downloadBlob(new Blob([text], { type: "text/markdown" }), `${getChatLabel(chat)}.md`);
}
