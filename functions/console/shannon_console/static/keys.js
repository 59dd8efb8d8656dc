// The main API key. It is not embedded in the page: Show and Copy fetch it each time.

import { getById, showConfirmDialog, copyToClipboard, onClick, postJson, showToast } from "./page.js";

const REVEAL_TIMEOUT_MS = 60_000; // limits how long a key rotated elsewhere, or of an ended session, stays visible
const REPLACE_TIMEOUT_MS = 30_000;
const maskedKey = getById("key").textContent;
const tabChannel = new BroadcastChannel("main key");
const fetchKey = async () => (await postJson("key")).key;
let hideTimer;

function showKey(key) {
  getById("key").textContent = key ?? maskedKey;
  getById("show-key").lastChild.textContent = key ? "Hide" : "Show";
  clearTimeout(hideTimer);
  if (key) hideTimer = setTimeout(showKey, REVEAL_TIMEOUT_MS);
}

/** Mask the key, and disable its buttons while `isReplacing`, since the key may already be invalid. */
function setReplacing(isReplacing) {
  showKey(null);
  for (const id of ["show-key", "copy-key", "replace-key"]) getById(id).disabled = isReplacing;
  getById("key-state").textContent = isReplacing ? "Replacing the key…" : "";
}

async function replaceKey() {
  const oldKey = await fetchKey().catch(() => null); // fails for a key created with a different key secret
  await postJson("key/prepare");
  tabChannel.postMessage("replacing");
  try {
    return (await postJson("key/replace", {}, AbortSignal.timeout(REPLACE_TIMEOUT_MS))).key;
  } catch (error) {
    // The rotation may have succeeded and only its response been lost.
    const currentKey = await fetchKey().catch(() => null);
    if (currentKey && currentKey !== oldKey) return currentKey;
    throw new Error(`${error.message} The key may still be replaced. Choose Show to see which one works.`);
  } finally {
    tabChannel.postMessage("replaced");
  }
}

onClick("show-key", async () => {
  const key = getById("key").textContent === maskedKey ? await fetchKey() : null;
  if (!getById("show-key").disabled) showKey(key);
});
onClick("copy-key", () => copyToClipboard(getById("copy-key"), fetchKey()));
onClick("replace-key", async () => {
  if (!(await showConfirmDialog("replace"))) return;
  setReplacing(true);
  const [key, errorMessage] = await replaceKey().then((key) => [key], (error) => [null, error.message]);
  setReplacing(false);
  showKey(key);
  getById("key-state").textContent = errorMessage ?? "";
  if (key) showToast("The key is replaced. The old one no longer works.");
});
tabChannel.onmessage = () => showKey(null);
document.addEventListener("visibilitychange", () => showKey(null));
