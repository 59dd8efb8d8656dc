// Renders one turn: the question, its response and their action buttons.

import { createElement, cloneTemplate, onClick } from "../page.js";
import { readDataUrl } from "./attachments.js";
import { formatCount, formatUsd, usdPerMillion } from "./page-data.js";
import { StreamingMarkdown, createSourceLink } from "./markdown.js";

const FINISH_LABELS = { length: "Cut at the limit", stopped: "Stopped", interrupted: "Stopped, since the page closed or the connection broke" };

export function downloadBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function createFileChip(file, { removeFile, restoreFile }) {
  const chip = cloneTemplate("file");
  const [image, name, restoreButton, removeButton] = chip.children;
  if (file.kind === "image") readDataUrl(file).then((url) => Object.assign(image, { src: url, onerror: () => image.remove() }));
  else image.remove();
  name.textContent = file.name;
  chip.classList.toggle("excluded", file.leftOut);
  restoreButton.hidden = !file.leftOut;
  removeButton.hidden = !removeFile;
  removeButton.ariaLabel = `Remove ${file.name}`;
  onClick(name, () => downloadBlob(file.blob, file.name));
  onClick(restoreButton, () => restoreFile(file));
  onClick(removeButton, () => removeFile(file));
  return chip;
}

export class TurnView {
  #turn;
  #actions;
  #answer;
  #reasoning;

  /**
   * Create the view of `turn`. `actions` has `retryTurn(turn)`, `editTurn(turn, question)`,
   * `selectNextVersion(turn)`, `deleteTurn(turn)`, `saveTurn(turn)` and `restoreFile(file)`.
   */
  constructor(turn, actions) {
    [this.#turn, this.#actions] = [turn, actions];
    this.node = cloneTemplate("turn");
    this.#answer = new StreamingMarkdown(this.#findElement(".answer"));
    this.#reasoning = new StreamingMarkdown(this.#findElement(".reasoning div"));
    this.#findElement(".response header").textContent = turn.reply.model;
    this.#findElement(".question p").textContent = turn.question.text;
    this.#findElement(".reasoning").addEventListener("toggle", () => this.#showReasoning());
    onClick(this.#findElement(".retry"), () => actions.retryTurn(turn));
    onClick(this.#findElement(".version"), () => actions.selectNextVersion(turn));
    onClick(this.#findElement(".delete"), () => actions.deleteTurn(turn));
    onClick(this.#findElement(".edit"), () => this.#openEditor(turn.question.text).focus());
    this.showFiles();
    if (turn.unsentEdit) this.#openEditor(turn.unsentEdit);
  }

  showFiles() {
    const { restoreFile } = this.#actions;
    this.#findElement(".question .files").replaceChildren(...this.#turn.question.files.map((file) => createFileChip(file, { restoreFile })));
  }

  /** Display the current state of the response. `status` is the progress text of an unfinished one. */
  update(status = "") {
    const { reply, versions } = this.#turn;
    this.#findElement(".response").ariaBusy = reply.ending ? null : "true";
    if (this.#findElement(".status").textContent !== status) this.#findElement(".status").textContent = status;
    this.#answer.update(reply.text, Boolean(reply.ending), reply.sources);
    this.#showReasoning();
    if (!reply.ending) return;
    this.#findElement(".error-message").textContent = reply.error ?? "";
    this.#findElement(".sources").replaceChildren(...reply.sources.map(createSourceItem));
    this.#findElement(".response > footer code").textContent = reply.text;
    this.#findElement(".response > footer > span").textContent = formatSummary(reply);
    const versionNumber = versions.findIndex((version) => version.reply === reply) + 1;
    Object.assign(this.#findElement(".version"), { hidden: versions.length < 2, textContent: `Version ${versionNumber} of ${versions.length}` });
  }

  /** Render the reasoning only while it is expanded, since it is usually long and rarely read. */
  #showReasoning() {
    const { reasoning, text, ending } = this.#turn.reply;
    this.#findElement(".reasoning").hidden = !reasoning;
    if (this.#findElement(".reasoning").open) this.#reasoning.update(reasoning, Boolean(ending || text));
  }

  #openEditor(text) {
    const form = cloneTemplate("editor");
    const [list, field] = form.children;
    let { files } = this.#turn.question;
    const showFiles = () => list.replaceChildren(...files.map((file) => createFileChip(file, { ...this.#actions, removeFile })));
    function removeFile(file) {
      files = files.filter((other) => other !== file);
      showFiles();
    }
    showFiles();
    const saveUnsentEdit = (unsentEdit) => this.#actions.saveTurn(Object.assign(this.#turn, { unsentEdit }));
    field.value = text;
    field.addEventListener("input", () => saveUnsentEdit(field.value));
    form.addEventListener("reset", () => {
      saveUnsentEdit(null);
      form.remove();
      this.#findElement(".edit").focus();
    });
    form.addEventListener("submit", () => this.#actions.editTurn(this.#turn, { text: field.value, files }));
    this.node.prepend(form);
    return field;
  }

  #findElement(selector) {
    return this.node.querySelector(selector);
  }
}

function formatSummary({ text, error, usage, ending, byCall, awaitsRow }) {
  const parts = [FINISH_LABELS[ending] ?? (!text && !error && "The model gave no answer")];
  if (usage && !awaitsRow) {
    const { prompt_tokens, completion_tokens, balance_tokens: cost, calls = byCall } = usage;
    const price = calls ? "1 coder call" : `${formatCount(cost)} ${cost === 1 ? "token" : "tokens"} (${formatUsd((cost * usdPerMillion) / 1e6)})`;
    parts.push(`${formatCount(prompt_tokens)} in`, `${formatCount(completion_tokens)} out`, `Cost ${price}`);
  }
  return parts.filter(Boolean).join(" · ");
}

function createSourceItem(source) {
  const item = createElement("li", { value: source.index });
  const host = createElement("small", { textContent: source.url.split("/")[2] });
  item.append(createSourceLink(source, source.title || source.url), " ", host);
  return item;
}

/** Scroll `scroller` to the bottom as `content` grows, unless the user has scrolled up. */
export function enableAutoScroll(scroller, content) {
  let height = 0;
  new ResizeObserver(() => {
    const wasAtEnd = scroller.scrollTop + scroller.clientHeight >= height - 48;
    height = scroller.scrollHeight;
    if (wasAtEnd && !document.activeElement.closest(".editor")) scroller.scrollTo(0, height);
  }).observe(content);
}
