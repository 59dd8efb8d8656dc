// Renders streamed text as Markdown. The server's renderer escapes HTML and allows only http, https and mailto links;
// all other content is inserted as text.

import { createElement, cloneTemplate, postJson } from "../page.js";

const CITATION = /(\[\d+(?:\s*[,;–-]\s*\d+)*\])/;

// Render requests are serialized: on AWS, restoring a chat would otherwise start one Lambda instance per response.
let renderQueue = Promise.resolve();
const enqueueRender = (task) => (renderQueue = renderQueue.then(task).catch(() => null));

export class StreamingMarkdown {
  #text = "";
  #sources = [];
  #isFinal = false;
  #renderedLength = 0; // characters rendered as Markdown; the rest is plain text
  #isRendering = false;
  #skipDelay = () => {};
  #body = createElement("div", { className: "markdown" });
  #tail = createElement("p", { className: "plain-text" });

  constructor(container) {
    container.append(this.#body, this.#tail);
  }

  /** Display `text`, which must start with the previous text. `isFinal` marks the last update. */
  update(text, isFinal, sources = []) {
    if (this.#isFinal) return;
    const addedText = text.slice(this.#text.length);
    if (addedText) this.#tail.append(addedText);
    [this.#text, this.#isFinal, this.#sources] = [text, isFinal, sources];
    if (isFinal) {
      this.#renderedLength = 0; // render again, now that the sources are known
      this.#skipDelay();
    }
    if (isFinal || addedText.includes("\n")) this.#renderPendingText();
  }

  /** Render complete lines, one request at a time. The delay grows with the length, so the work stays linear. */
  async #renderPendingText() {
    if (this.#isRendering) return;
    this.#isRendering = true;
    for (let length; (length = this.#getRenderableLength()) > this.#renderedLength; ) {
      const text = this.#text.slice(0, length).toWellFormed();
      const rendered = await enqueueRender(() => this.#body.isConnected && postJson("markdown", { text }));
      if (!rendered) break; // the text stays visible as plain text
      this.#body.innerHTML = rendered.html;
      decorateHtml(this.#body, this.#sources);
      this.#renderedLength = length;
      this.#tail.textContent = this.#text.slice(length);
      if (this.#isFinal) continue;
      await new Promise((resolve) => setTimeout((this.#skipDelay = resolve), 250 + length / 20));
    }
    this.#isRendering = false;
  }

  #getRenderableLength() {
    return this.#isFinal ? this.#text.length : this.#text.lastIndexOf("\n") + 1;
  }
}

export function createSourceLink({ url, title }, textContent) {
  if (!/^https?:\/\//i.test(url)) return createElement("span", { textContent });
  return createElement("a", { href: url, title, textContent, target: "_blank", rel: "noopener noreferrer" });
}

function decorateHtml(markdown, sources) {
  if (sources.length) linkCitations(markdown, sources);
  for (const styled of markdown.querySelectorAll("[data-style]")) styled.style.cssText = styled.dataset.style;
  for (const scrollable of markdown.querySelectorAll("pre, table, math[display]")) scrollable.tabIndex = 0;
  for (const pre of markdown.querySelectorAll("pre")) {
    const block = cloneTemplate("code-block");
    block.querySelector("span").textContent = pre.firstChild.className.replace("language-", "");
    pre.replaceWith(block);
    block.append(pre);
  }
}

/** Link the citations in `markdown` to `sources`: `[1]` as a whole, and each number of `[1, 3]` separately. */
function linkCitations(markdown, sources) {
  const sourcesByNumber = new Map(sources.map((source) => [String(source.index), source]));
  const linkNumber = (number, label) => (sourcesByNumber.has(number) ? createSourceLink(sourcesByNumber.get(number), label) : label);
  const linkMarker = (marker) =>
    /^\[\d+\]$/.test(marker) ? linkNumber(marker.slice(1, -1), marker) : marker.split(/(\d+)/).map((fragment) => linkNumber(fragment, fragment));
  const textNodes = [...markdown.querySelectorAll(":not(a, a *, code, code *, math *)")]
    .flatMap((parent) => [...parent.childNodes])
    .filter((node) => node.nodeType === Node.TEXT_NODE);
  for (const text of textNodes) {
    text.replaceWith(...text.data.split(CITATION).flatMap((fragment, index) => (index % 2 ? linkMarker(fragment) : fragment)));
  }
}
