// The Billing page. Each form requests a Stripe URL from the console and navigates to it.

import { postJson, showToast } from "./page.js";

const buttons = document.querySelectorAll("[data-billing-action] button");
const setBusy = (isBusy) => buttons.forEach((button) => (button.disabled = isBusy));

for (const form of document.querySelectorAll("[data-billing-action]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    setBusy(true);
    try {
      const fields = Object.fromEntries(new FormData(form));
      location.assign((await postJson(`billing/${form.dataset.billingAction}`, fields)).next);
    } catch (error) {
      showToast(error.message);
      setBusy(false);
    }
  });
}
addEventListener("pageshow", () => setBusy(false)); // the back/forward cache may restore disabled buttons
