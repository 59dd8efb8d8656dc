// Builds and validates the Chat Completions request for a conversation.

import { canReadAttachment, readDataUrl } from "./attachments.js";
import { maxBodyBytes, models, generateId } from "./page-data.js";

const CONTENT_PATH = /messages\[\d+\]\.content\[\d+\]/;

/** An invalid request. Excluding `files`, or switching to `suggestedModel`, may fix it. */
export class RequestError extends Error {
  constructor(message, files = [], suggestedModel = null) {
    super(message);
    Object.assign(this, { files, suggestedModel });
  }
}

const listIncludedFiles = (turns) => turns.flatMap(({ question }) => question.files).filter((file) => !file.leftOut);

/** Convert `turns` to messages. Every question is included, answered or not; the last turn's answer is omitted. */
function buildMessages(turns, system, getUrl) {
  const messages = system.trim() ? [{ role: "system", content: system }] : [];
  const filesByPath = new Map(); // keyed by the path that the gateway's error messages use
  for (const turn of turns) {
    const { text, files } = turn.question;
    const parts = files.map((file, index) => {
      filesByPath.set(`messages[${messages.length}].content[${index}]`, file);
      return buildFilePart(file, getUrl);
    });
    if (text.trim()) parts.push({ type: "text", text });
    messages.push({ role: "user", content: files.length ? parts : text });
    if (turn !== turns.at(-1) && turn.reply.text) messages.push({ role: "assistant", content: turn.reply.text });
  }
  return { messages, filesByPath };
}

function buildFilePart(file, getUrl) {
  if (file.leftOut) return { type: "text", text: `[The file ${file.name} was left out.]` };
  if (file.kind === "image") return { type: "image_url", image_url: { url: getUrl(file) } };
  return { type: "file", file: { filename: file.name, file_data: getUrl(file) } };
}

const buildBody = (messages, { model, fields }) => ({ model: model.id, messages, ...fields, stream: true });

function describeFile(file, turns) {
  const index = turns.findIndex(({ question }) => question.files.includes(file));
  if (index === turns.length - 1) return file.name;
  const { text } = turns[index].question;
  const excerpt = text.length > 40 ? `${text.slice(0, 40)}…` : text;
  return `${file.name}, from your message ${index + 1}${excerpt.trim() ? ` (“${excerpt}”)` : ""}`;
}

export function findUnreadableFiles(turns, model) {
  const includedFiles = listIncludedFiles(turns);
  const files = includedFiles.filter((file) => !canReadAttachment(model, file));
  if (!files.length) return null;
  const suggestedModel = models.find((other) => includedFiles.every((file) => canReadAttachment(other, file)));
  return new RequestError(`${model.id} cannot read ${files.map((file) => describeFile(file, turns)).join("; ")}.`, files, suggestedModel);
}

/** Return the request `body`, and `translateError`, which rewrites an API error for the user. Throws RequestError. */
export async function prepareRequest(turns, options) {
  const requestError = findUnreadableFiles(turns, options.model);
  if (requestError) throw requestError;
  const urls = new Map(await Promise.all(listIncludedFiles(turns).map(async (file) => [file, await readDataUrl(file)])));
  const { messages, filesByPath } = buildMessages(turns, options.system, (file) => urls.get(file));
  const body = new Blob([JSON.stringify(buildBody(messages, options))]);
  if (body.size > maxBodyBytes) throw makeTooLongError(`A request may have ${maxBodyBytes / 2 ** 20} MiB, and this one has more.`, turns);
  return { body, translateError: (error) => translateApiError(error, turns, filesByPath) };
}

function makeTooLongError(cause, turns) {
  const [largest] = listIncludedFiles(turns).sort((a, b) => b.blob.size - a.blob.size);
  const advice = `${cause} Shorten it, delete earlier turns or start a new chat.`;
  return largest ? new RequestError(`${advice} The largest file is ${describeFile(largest, turns)}.`, [largest]) : new RequestError(advice);
}

function translateApiError(error, turns, filesByPath) {
  const [contentPath] = error.message.match(CONTENT_PATH) ?? [];
  const file = filesByPath.get(contentPath);
  if (file) {
    const message = error.message.replace(`${contentPath} (${file.name})`, contentPath).replace(contentPath, () => describeFile(file, turns));
    return new RequestError(message, [file]);
  }
  if (error.code === "context_length_exceeded") return makeTooLongError(`The conversation does not fit this model (${error.message}).`, turns);
  if (error.message === "No user message provided") return new RequestError("Add a few words to say what the model should do with the file.");
  return error;
}

/** Build the request for "View code", with a marker instead of each file's content. */
export function buildSnippetRequest(turns, options) {
  const files = {};
  const { messages } = buildMessages(turns, options.system, ({ name, type }) => {
    const marker = `file-${generateId()}`;
    files[marker] = name;
    return `data:${type};base64,${marker}`;
  });
  return { body: buildBody(messages, options), files };
}
