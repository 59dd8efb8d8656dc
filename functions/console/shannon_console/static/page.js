// Behavior shared by all pages: the menu, sign-out, tabs, copy buttons and local times.

export const { root, csrf } = document.body.dataset;
export const getById = (id) => document.getElementById(id);
export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const cloneTemplate = (id) => getById(id).content.firstElementChild.cloneNode(true);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Fetch `url`. On a network error or a non-2xx status, throw an Error with a user-facing message. */
export async function fetchOrThrow(url, options) {
  const response = await fetch(url, options).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The gateway could not be reached. Check your connection.");
  });
  if (response.ok) return response;
  // API Gateway's own errors have a different schema, or are not JSON.
  const body = await response.json().catch(() => ({}));
  const message = body.error?.message ?? body.message ?? `The gateway answered ${response.status}.`;
  const retrySeconds = Number(response.headers.get("retry-after"));
  throw Object.assign(new Error(message), { status: response.status, code: body.error?.code, retrySeconds });
}

export async function postJson(path, body = {}, signal = null) {
  const response = await fetchOrThrow(`${root}/console/${path}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-CSRF-Token": csrf },
    body: JSON.stringify(body),
    signal,
  });
  return response.json();
}

let toastTimer;
export function showToast(message) {
  getById("toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => getById("toast").replaceChildren(), 4000);
}

/** Run `action` when `target` (an element or its id) is clicked, and show any error as a toast. */
export function onClick(target, action) {
  (typeof target === "string" ? getById(target) : target)?.addEventListener("click", async (event) => {
    try {
      await action(event);
    } catch (error) {
      showToast(error.message);
    }
  });
}

/** Show the dialog `id`, and resolve to whether a button with the value "yes" closed it. */
export function showConfirmDialog(id) {
  const dialog = getById(id);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/**
 * Copy `text`, a string or a promise of one. Safari allows a clipboard write only during the click, not after
 * a fetch.
 */
export async function copyToClipboard(button, text) {
  const blob = Promise.resolve(text).then((value) => new Blob([value], { type: "text/plain" }));
  const clipboardWrite = navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
  await Promise.all([blob, clipboardWrite]);
  const icon = button.querySelector("use");
  icon.setAttribute("href", "#icon-check");
  setTimeout(() => icon.setAttribute("href", "#icon-copy"), 1500);
  showToast("Copied");
}

/** Select the tab named `label` in every tab list, so that all snippets show the same language. */
function selectTabs(label) {
  for (const tab of document.querySelectorAll("[role=tab]")) {
    const isSelected = tab.textContent === label;
    tab.setAttribute("aria-selected", isSelected);
    tab.tabIndex = isSelected ? 0 : -1;
    getById(tab.getAttribute("aria-controls")).hidden = !isSelected;
  }
}

const closeMenu = () => getById("menu")?.setAttribute("aria-expanded", false);

document.addEventListener("pointerdown", ({ target }) => target.closest("#menu, #navigation, dialog") || closeMenu());

document.addEventListener("click", ({ target }) => {
  if (target.closest("#navigation a")) closeMenu();
  if (target.matches("a.button[href*='/sign-in?']")) target.href += encodeURIComponent(location.hash);
  const button = target.closest("button");
  if (!button) return;
  if (button.matches("[role=tab]")) selectTabs(button.textContent);
  if (button.dataset.opens) getById(button.dataset.opens).showModal();
  if (button.hasAttribute("aria-expanded")) {
    button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") === "false");
  }
  if ("copy" in button.dataset) {
    const code = button.closest("[data-copy-scope]").querySelector(":not([hidden]) > code");
    copyToClipboard(button, code.textContent).catch((error) => showToast(error.message));
  }
});

document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" && getById("menu")?.ariaExpanded === "true" && !target.closest("dialog")) {
    closeMenu();
    getById("menu").focus();
  }
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (!step || !target.matches("[role=tab]")) return;
  const tabs = [...target.parentElement.children];
  const next = tabs.at((tabs.indexOf(target) + step) % tabs.length);
  selectTabs(next.textContent);
  next.focus();
});

// Each page broadcasts its CSRF token, so that other tabs stop displaying a session that has ended.
const sessionChannel = new BroadcastChannel(`session ${root}`);
sessionChannel.onmessage = ({ data: session }) => {
  if (!csrf || session === csrf) return;
  document.body.hidden = true;
  if (session) location.reload();
  else location.replace(`${root}/console/`);
};
sessionChannel.postMessage(csrf);
addEventListener("pageshow", ({ persisted }) => persisted && csrf && location.reload());

onClick("sign-out", async () => {
  const { next } = await postJson("sign-out").catch((error) => {
    if (error.status === 503) alert(error.message); // this browser is signed out regardless
    else if (error.status !== 401) throw error;
    return { next: `${root}/console/` };
  });
  sessionChannel.postMessage("");
  location.assign(next);
});

const TIME_FORMAT = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" };

export function showLocalTimes(container) {
  for (const time of container.querySelectorAll("time")) {
    const second = "seconds" in time.dataset ? "2-digit" : undefined;
    const year = time.dateTime.startsWith(new Date().getFullYear()) ? undefined : "numeric";
    time.title = time.dateTime;
    time.textContent = new Date(time.dateTime).toLocaleString("en", { ...TIME_FORMAT, year, second });
  }
}
showLocalTimes(document);
