// Creates and revokes named keys. The list is rendered on the server, so the page reloads after a change.

import { getById, showConfirmDialog, onClick, postJson } from "./page.js";

getById("new-key-form").addEventListener("submit", async (event) => {
  if (event.submitter !== getById("create-key")) return;
  event.preventDefault();
  const form = new FormData(event.target);
  const models = form.getAll("models");
  getById("create-key").disabled = true;
  try {
    const { key } = await postJson("keys", {
      name: form.get("name"),
      monthly_tokens: form.get("monthly_tokens") ? Number(form.get("monthly_tokens")) : null,
      expires: form.get("expires") || null,
      models: models.length ? models : null,
    });
    getById("new-key").close();
    getById("created-key-text").textContent = key;
    await showConfirmDialog("created-key");
    location.reload();
  } catch (error) {
    getById("new-key-error").textContent = error.message;
  }
  getById("create-key").disabled = false;
});

for (const button of document.querySelectorAll("[data-revokes]")) {
  onClick(button, async () => {
    const name = button.dataset.revokes;
    getById("revoke-key-name").textContent = name;
    if (!(await showConfirmDialog("revoke"))) return;
    await postJson("keys/revoke", { name });
    location.reload();
  });
}
