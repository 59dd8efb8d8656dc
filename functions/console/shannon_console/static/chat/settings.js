// The settings form, which shows only the options that the selected model supports.

import { getById } from "../page.js";
import { formatCount, models, formatUsd } from "./page-data.js";

const form = getById("settings");
const defaultModel = getById("model").selectedOptions[0].value;
const getValueProperty = (field) => (field.type === "checkbox" ? "checked" : "value");

export const getSelectedModel = () => models.find(({ id }) => id === getById("model").value);

/** Return every field's value, in the format stored with a conversation. */
export const readForm = () => Object.fromEntries([...form.elements].map((field) => [field.name, field[getValueProperty(field)]]));

export function writeForm(values) {
  for (const field of form.elements) field[getValueProperty(field)] = values[field.name] ?? "";
  if (!getSelectedModel()) getById("model").value = defaultModel;
  updateFormForModel();
}

/** Return the model, system prompt and request fields. If a field is invalid, report it and return null. */
export function getRequestOptions() {
  if (!form.checkValidity()) {
    getById("show-settings").ariaExpanded = true;
    form.reportValidity();
    return null;
  }
  const values = Object.fromEntries(new FormData(form)); // FormData omits disabled fields
  const fields = {};
  for (const name of ["max_tokens", "temperature", "top_p"]) {
    if (values[name]) fields[name] = Number(values[name]);
  }
  if (values.reasoning_effort) fields.reasoning_effort = values.reasoning_effort;
  if (values.web_search) fields.web_search = true;
  return { model: getSelectedModel(), system: getById("system").value, fields };
}

export function onChange(listener) {
  document.addEventListener("input", ({ target }) => {
    if (target.form !== form) return;
    updateFormForModel();
    listener();
  });
}

function updateFormForModel() {
  const { id, applies, features, pricing, context_window, ...details } = getSelectedModel();
  const setAvailable = (group, isAvailable) => {
    group.hidden = !isAvailable;
    group.querySelector("input, select").disabled = !isAvailable;
  };
  for (const group of form.querySelectorAll("[data-applies]")) setAvailable(group, applies.includes(group.dataset.applies));
  setAvailable(getById("search"), features.web_search);
  getById("message").placeholder = `Message ${id}`;
  getById("max_tokens").placeholder = `Default (${formatCount(details.default_max_tokens)})`;
  getById("max-tokens-help").textContent = `${details.billed_by_calls ? "" : "Reserved from your balance while a reply runs. "}${details.max_tokens_rule}`;
  const cost = details.billed_by_calls ? "One coder call a message." : `${formatUsd(pricing.input)} in, ${formatUsd(pricing.output)} out, per million.`;
  getById("model-summary").textContent = `${details.description ?? ""} ${formatCount(context_window)} tokens of context. ${cost}`;
}
