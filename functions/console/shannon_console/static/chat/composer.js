// The message input, its attachments, and the error message above it.

import { getById, createElement, onClick } from "../page.js";
import { ACCEPTED_EXTENSIONS, readAttachment } from "./attachments.js";
import { createFileChip } from "./turns.js";

const DOUBLE_CLICK_MS = 500;
const messageInput = getById("message");
let attachments = [];
let pendingReads = Promise.resolve(); // resolves when all selected files are in `attachments`
let listeners;

export const getDraft = () => ({ text: messageInput.value, files: attachments });
export const isDraftEmpty = ({ text, files }) => !text.trim() && !files.length;
export const focusInput = () => messageInput.focus();

export function showDraft({ text, files }) {
  if (messageInput.value !== text) messageInput.value = text;
  attachments = files;
  const removeFile = (file) => {
    setFiles(attachments.filter((other) => other !== file));
    focusInput();
  };
  getById("attachments").replaceChildren(...files.map((file) => createFileChip(file, { removeFile, restoreFile: listeners.restoreFile })));
  resizeInput();
}

/**
 * Show Stop or Send according to `isRunning`. They share a position, so Stop is briefly disabled to ignore a
 * double click.
 */
export function setRunning(isRunning) {
  const [sendButton, stopButton] = [getById("send"), getById("stop")];
  if (stopButton.hidden !== isRunning) return;
  if (document.activeElement.matches("#send, #stop")) focusInput();
  [sendButton.hidden, stopButton.hidden, stopButton.disabled] = [isRunning, !isRunning, true];
  setTimeout(() => (stopButton.disabled = false), DOUBLE_CLICK_MS);
}

/** Show the error `text`, or clear it if empty. `actions` maps each button label to its click handler. */
export function showError(text = "", actions = {}) {
  const buttons = Object.entries(actions).map(([textContent, action]) => {
    const button = createElement("button", { type: "button", className: "button", textContent });
    onClick(button, action);
    return button;
  });
  getById("composer-error").replaceChildren(...(text ? [createElement("span", { textContent: text }), ...buttons] : []));
}

/**
 * Register the composer's event handlers. `callbacks` has `onSend`, `onStop`, `onInput`, `onFilesChange`,
 * `restoreFile(file)` and `getEarlierFiles`.
 */
export function bindEvents(callbacks) {
  listeners = callbacks;
  const sendDraft = () => pendingReads.then(listeners.onSend);
  getById("file-input").accept = ACCEPTED_EXTENSIONS;
  getById("file-input").addEventListener("change", ({ target }) => {
    attachFiles(target.files);
    target.value = "";
  });
  onClick("attach", () => getById("file-input").click());
  onClick("send", ({ detail }) => detail < 2 && sendDraft());
  onClick("stop", ({ detail }) => detail < 2 && listeners.onStop());
  messageInput.addEventListener("input", () => {
    resizeInput();
    listeners.onInput();
  });
  messageInput.addEventListener("keydown", (event) => {
    // Safari reports the Enter that ends an IME composition only as key code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    sendDraft();
  });
  messageInput.addEventListener("paste", ({ clipboardData }) => {
    if (!clipboardData.types.includes("text/plain")) attachFiles(clipboardData.files);
  });
  for (const type of ["dragover", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (type === "drop") attachFiles(event.dataTransfer.files);
    });
  }
}

function attachFiles([...files]) {
  pendingReads = pendingReads.then(async () => {
    const errorMessages = [];
    for (const file of files) {
      try {
        const attachment = await readAttachment(file, [...listeners.getEarlierFiles(), ...attachments]);
        setFiles([...attachments, attachment]);
      } catch (error) {
        errorMessages.push(error.message);
      }
    }
    if (errorMessages.length) showError(errorMessages.join(" "));
  });
}

function setFiles(files) {
  showDraft({ text: messageInput.value, files });
  listeners.onFilesChange();
}

function resizeInput() {
  messageInput.style.height = "auto";
  messageInput.style.height = `${messageInput.scrollHeight}px`;
}
